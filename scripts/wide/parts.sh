# shellcheck shell=bash
# The parts of `scripts/test wide`. Each unpacks what it needs under the target folder.

# shellcheck source=scripts/wide/unpack.sh
source scripts/wide/unpack.sh
# shellcheck source=scripts/wide/aarch64.sh
source scripts/wide/aarch64.sh

# Each part, in order, and what it needs besides what scripts/test has installed.
WIDE_PARTS=(
    "conda: micromamba, and 6 GB from conda-forge; newer gdbs, libgcc and harnesses, more runtimes, and MLIR 19's bindings"
    "llvm19: nothing more"
    "llvm20: micromamba, and 0.6 GB from conda-forge"
    "llvm21: micromamba, and 0.6 GB from conda-forge"
    "llvm23: rustup, user namespaces, and 2.5 GB of Debian sid's packages; it includes MLIR 23 and melior"
    "benchmarks: what scripts/bench installs; a short run of each benchmark"
    "aarch64-quick: 1 GB of Debian's packages; clippy for AArch64, and the detector's toy programs in an emulator"
    "aarch64: 2 GB of Debian's packages; the detector, the JIT layer and MLIR in the emulator"
)

# An emulator takes seconds for each test, so it gets a toy program and its twin for each rule, and what is most
# particular to the CPU: frames, filters, watchpoints, interrupted calls, attaching and cores.
EMULATED_TESTS=(throws::each_fault forks::the_thread forks::both_cures races::llvms stock_llvm::a_free_that_comes
    stock_llvm::an_engine frees::glibc libraries::a_library_that_writes libraries::two_descriptors frames::wrong_unit
    frames::table_freed frames::address_reused images::nothing_relocated images::length_in_old_dwarf images::frame_size_wrong
    profiles::file_backed profiles::an_overlap profiles::stub_left_out perf_maps:: dumps::bad_flags dumps::inherited
    attach::faults_are_found attach::the_server_outlives inspect::llvms_frames harm::the_supervisor harm::an_attached_server
    harm::a_signal_with_a_handler doctor::doctor_and_check_agree unittest::a_leaked_entry --skip memory_does_not_grow)

# What depends on the CPU but not on the size of a page: other allocators, and programs that need ptrace themselves.
EMULATED_ONCE=(frees::preloaded frees::allocators frees::an_image_inside harm::jemalloc harm::leak_sanitizer
    harm::debuggers_work harm::a_process_is_audited harm::a_set_user_id dumps::rules_header_first)

# The tests of the JIT layer that depend most on LLVM's version, and that need no perf and no lldb.
VERSION_TESTS=(differential:: errors:: lazy:: modules:: namespaces:: orc:: parallel:: redefinition:: run:: tiers::a_whole)

# It has pointer authentication, BTI and scalable vectors, and is slower to emulate than the usual one.
NEWEST_CPU=max,pauth-impdef=on,sve256=on

wide_aarch64_quick() {
    cross_to_aarch64
    clippy --lib --bins --test check
    run_tests --test check -- protocol:: --skip memory_does_not_grow
    GUEST_CPU=$NEWEST_CPU run_tests --test check aarch64::functions_that_sign
}

wide_aarch64() {
    cross_to_aarch64 llvm
    clippy --all-targets --workspace --features mlir22,loom
    run_tests --lib detector::arch
    run_tests --features mlir22 --test released files::
    GUEST_CPU=$NEWEST_CPU run_tests --test check aarch64::
    GUEST_CPU=$NEWEST_CPU run_tests --features mlir22 --test jit aarch64::
    export JITSAN_TEST_LLVM=22 JITSAN_RACE_RUNS=1
    local detector=(--test check --test reports --test stress) layer=(differential::eager differential::lazy debugging::gdb)
    # aarch64-quick has run the protocol's toy programs with small pages.
    run_tests "${detector[@]}" -- "${EMULATED_ONCE[@]}" "${EMULATED_TESTS[@]}"
    run_tests --features mlir22 --test jit -- "${layer[@]}" on_demand::a_step
    export GUEST_PAGES=16k
    run_tests "${detector[@]}" -- protocol:: "${EMULATED_TESTS[@]}"
    run_tests --features mlir22 --test jit -- "${layer[@]}" differential::tiered_at_once
    run_tests --features mlir22 --test mlir engine::
}

wide_conda() {
    need_conda gdb 15
    need_conda gdb 18
    need_conda python 3.13
    need_conda mlir-python-bindings 19.1.7 numpy
    need_conda catch2 3.5.4 --no-deps
    need_conda cargo-nextest 0.9.132 --no-deps
    need_conda cling 1.2
    need_conda dotnet-sdk 10.0.401
    need_conda julia 1.12.5
    need_conda nodejs 26.10.0
    need_conda onednn 3.13.4
    need_conda ruby 4.0.6
    export JITSAN_TEST_CONDA=1
    run_tests --test check --test reports --test stress --test registry -- --include-ignored \
        frames:: throws:: real_dumps::cpython runtimes::conda symbols:: cases:: cargo:: ctest:: debuggers:: cranelift::
    run_tests --test python
    run_tests --features mlir22,loom --test jit --test capi -- on_demand:: debugging::gdb describing:: the_plugin_follows python_
}

# The detector on a version's lli and on the programs that show LLVM's own faults. It takes more options for the tests.
# The program with a batch is written for the plugin of LLVM 22.
test_detector_on() {
    JITSAN_TEST_LLVM=$1 run_tests --features "$2" --test check -- stock_llvm:: races::llvms real_programs::lli \
        --skip for_a_batch "${@:3}"
}

wide_llvm19() {
    run_tests --features llvm19 --test jit -- --skip a_hundred_thousand_modules
    refuses llvm19,llvm22 "the features llvm19 and llvm22 exclude each other"
    LLVM_SYS_201_PREFIX=/nowhere refuses llvm20 "the feature llvm20 needs LLVM 20, which was not found"
    MLIR_SYS_230_PREFIX=/nowhere refuses mlir23 "the feature mlir23 needs LLVM 23 with MLIR"
}

# Takes features that cannot be built, and what the build must say.
refuses() {
    local said
    said=$(cargo check --locked --keep-going --no-default-features --features "$1" 2>&1) || true
    [[ $said == *"$2"* ]] || fail "a build with $1 does not say \"$2\": $said"
}

test_on_condas_llvm() {
    local prefix=$PWD/target/llvmdev-$1 only=$wide/llvm$1 tool
    need_conda llvmdev "$1"
    # The tests get LLVM's tools under Debian's names.
    mkdir -p "$only"
    for tool in "$prefix"/bin/{lli,llvm-as,llvm-ar,llvm-config,llvm-link}; do ln -sf "$tool" "$only/${tool##*/}-$1"; done
    export PATH=$only:$PATH LD_LIBRARY_PATH=$prefix/lib "LLVM_SYS_${1}1_PREFIX=$prefix"
    clippy --all-targets --features "llvm$1"
    run_tests --features "llvm$1" --test jit -- "${VERSION_TESTS[@]}" debugging::
    # GCC has built this LLVM, and leaves out a call that would go to the empty method of a destroyed listener.
    test_detector_on "$1" "llvm$1" --skip outlives_the_listener
}

wide_llvm20() {
    test_on_condas_llvm 20
}

wide_llvm21() {
    test_on_condas_llvm 21
}

# LLVM 23 needs a newer C library than Debian 12 has, so this runs with a root of its own.
wide_llvm23() {
    local root=$wide/sid
    unpack "$root" amd64 sid bash clang-19 clang-22 coreutils dash g++ gdb grep libclang-23-dev libffi-dev libgc-dev libmlir-23-dev \
        libomp-23-dev libpolly-23-dev libzstd-dev llvm-23-dev llvm-23-runtime llvm-23-tools mawk mlir-23-tools procps sed time \
        util-linux zlib1g-dev
    cargo fetch --locked
    cargo fetch --locked --manifest-path tests/melior/mlir23/Cargo.toml
    scripts/wide/in-root "$root" scripts/test wide-in-sid
}

test_in_sid() {
    export CARGO_TARGET_DIR=$wide/llvm23
    clippy --all-targets --features mlir23
    run_tests --features mlir23 --test jit -- "${VERSION_TESTS[@]}"
    # This root has no lit.
    run_tests --features mlir23 --test mlir -- --skip lit_run_line
    test_detector_on 23 mlir23
}

wide_benchmarks() {
    run_tests --features mlir22,loom --test manual -- --ignored --nocapture the_benchmarks
}

# Takes a part, or none for all. A part that fails does not keep the later ones from running.
wide_check() {
    local chosen=() failed=() part
    for part in "${WIDE_PARTS[@]}"; do
        if [[ $# == 0 || ${part%%:*} == "$1" ]]; then chosen+=("$part"); fi
    done
    ((${#chosen[@]})) || fail "there is no part called $1; there are: ${WIDE_PARTS[*]%%:*}"
    say "This needs what scripts/test installs, and:"
    printf '    %s\n' "${chosen[@]}" >&2
    [[ -e target/tools-installed ]] || fail "run scripts/test first, which installs the tools that every part needs"
    [[ ${chosen[*]} != *micromamba* ]] || command -v micromamba >/dev/null || fail "install micromamba, or name a part without it"
    for part in "${chosen[@]%%:*}"; do stage "$part" run_part "$part"; done
    ((${#failed[@]} == 0)) || fail "these parts failed: ${failed[*]}"
}

# In a process of its own, a part stops at its first failure and leaves no setting behind.
run_part() {
    scripts/test wide-part "$1" || failed+=("$1")
}
