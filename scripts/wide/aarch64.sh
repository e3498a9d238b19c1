# shellcheck shell=bash
# Builds for AArch64, and runs the tests in an emulated machine. `scripts/test wide` sources it.

declare wide

# Unpacks the tools and the guest's files, and points cargo at them. Takes `llvm` if the JIT layer is to be built.
cross_to_aarch64() {
    local tools=$wide/cross-tools bin=$wide/cross-bin flags name
    local packages=(bash busybox-static coreutils dash g++ gdb grep libstd-rust-web-dev linux-image-arm64 procps sed util-linux)
    export GUEST_ROOT=$wide/arm64
    if [[ ${1-} == llvm ]]; then
        GUEST_ROOT+=-llvm
        packages+=(clang-22 libgc-dev libjemalloc-dev libmimalloc-dev libmlir-22-dev libomp-22-dev libpolly-22-dev libtcmalloc-minimal4
            libunwind-19 libunwind8 libzstd-dev linux-image-arm64-16k linux-perf lldb-22 llvm-22-dev llvm-22-runtime
            mawk musl-tools python3 strace time zlib1g-dev)
    fi
    # The compiler and the guest's standard library must be of one build.
    [[ $(debian_release) == bookworm ]] || fail "the parts for AArch64 need Debian 12"
    unpack "$tools" host bookworm cargo-web clang-22 cpio lld-22 qemu-system-arm qemu-user rust-web-clippy rustc-web
    unpack "$GUEST_ROOT" arm64 bookworm "${packages[@]}"
    # Debian's package for AArch64 links to where x86-64 has the library.
    [[ ${1-} != llvm ]] || ln -sf ../../aarch64-linux-gnu/libomp.so.5 "$GUEST_ROOT/usr/lib/llvm-22/lib"
    ln -sfn "$GUEST_ROOT/usr/lib/rustlib/aarch64-unknown-linux-gnu" "$tools/usr/lib/rustlib"

    # llvm-config is the one program of the guest's that a build runs. It names some libraries by their paths there.
    mkdir -p "$bin/llvm/bin"
    printf '#!/bin/bash\nset -o pipefail\nqemu-aarch64 -L %q %q "$@" | sed %q\n' "$GUEST_ROOT" \
        "$GUEST_ROOT/usr/lib/llvm-22/bin/llvm-config" "s| /usr/lib/| $GUEST_ROOT/usr/lib/|g" >"$bin/llvm-config"
    flags="--target=aarch64-linux-gnu --sysroot=$(printf %q "$GUEST_ROOT")"
    for name in clang clang++; do
        printf '#!/bin/sh\nexec %s-22 %s -fuse-ld=lld -Wno-unused-command-line-argument "$@"\n' $name "$flags" >"$bin/$name"
    done
    chmod +x "$bin"/{clang,clang++,llvm-config}
    # llvm-sys is built again whenever a file in this folder is newer.
    [[ ${1-} != llvm ]] || cmp -s "$bin"/{,llvm/bin/}llvm-config || cp "$bin/llvm-config" "$bin/llvm/bin"

    export PATH=$tools/usr/bin:$tools/usr/lib/llvm-22/bin:$PATH
    export LD_LIBRARY_PATH=$tools/usr/lib/x86_64-linux-gnu:$tools/usr/lib
    # Optimising across the units of a crate would take longer than it saves in the emulator.
    export CARGO_PROFILE_DEV_LTO=off
    export CARGO_TARGET_DIR=$wide/aarch64 CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_{LINKER="$bin/clang",RUNNER="$PWD/scripts/wide/guest"}
    export CC_aarch64_unknown_linux_gnu=$bin/clang CXX_aarch64_unknown_linux_gnu=$bin/clang++
    export LLVM_SYS_221_PREFIX=$bin/llvm QEMU_DATA=$tools/usr/share/qemu
}
