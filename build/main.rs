//! Compiles the little C and C++ that Rust cannot express.

mod llvm;
mod mlir;

use std::env;
use std::error::Error;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use self::llvm::Llvm;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const JIT_SHIMS: [&str; 5] = [
    "src/orc/shim.cpp",
    "src/jit/shim.cpp",
    "src/jit/compile/split.cpp",
    "src/jit/compile/tiers.cpp",
    "src/jit/link/jitlink.cpp",
];
const MLIR_SHIM: &str = "src/mlir/shim.cpp";

/// What the C++ headers and the ORC shim call `jitsan_NAME` is `rust_jitsan_NAME` here, apart from libjitsan's.
const RENAMED: [&str; 6] = [
    "notify_object_loaded",
    "notify_freeing_object",
    "last_error",
    "orc_enable_debugger_support",
    "orc_gdb_listener",
    "orc_create_rtdyld_layer",
];

/// The major versions of LLVM that have a feature.
const VERSIONS: RangeInclusive<u32> = 19..=23;

fn main() {
    if let Err(why) = build() {
        why.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn has_feature(name: &str) -> bool {
    env::var_os(format!("CARGO_FEATURE_{name}")).is_some()
}

fn build() -> Result<()> {
    let target = env::var("TARGET")?;
    if !["x86_64-", "aarch64-"].iter().any(|cpu| target.starts_with(cpu)) || !target.contains("linux") {
        return Err(format!("jitsan supports Linux on x86-64 and AArch64, and the target is {target}").into());
    }
    build_debugger_symbols()?;
    let Some(major) = chosen_version()? else { return Ok(()) };
    if has_feature("_MLIR") {
        let llvm = llvm::with_mlir(major)?;
        build_shims(&llvm, &[&JIT_SHIMS[..], &[MLIR_SHIM]].concat())?;
        return mlir::link(&llvm, major);
    }
    // llvm-sys says which LLVM it found.
    let llvm_config = env::var_os(format!("DEP_LLVM_{major}_CONFIG_PATH")).ok_or(format!(
        "the feature llvm{major} needs LLVM {major}, which was not found. On Debian, install llvm-{major}-dev; elsewhere, \
         set LLVM_SYS_{major}1_PREFIX to where it is, or choose the feature for the version that you have"
    ))?;
    build_shims(&Llvm(llvm_config.into()), &JIT_SHIMS)
}

fn chosen_version() -> Result<Option<u32>> {
    match Vec::from_iter(VERSIONS.filter(|major| has_feature(&format!("LLVM{major}"))))[..] {
        [] if has_feature("_JIT") || has_feature("_MLIR") => {
            Err("features that begin with `_` are internal: choose one of llvm19 to llvm23, mlir22 or mlir23".into())
        }
        [] => Ok(None),
        [only] => Ok(Some(only)),
        [one, other, ..] => Err(format!(
            "the features llvm{one} and llvm{other} exclude each other: choose one. mlir22 and mlir23 each bring their \
             own LLVM, and `cargo tree -e features -i jitsan` shows who asks for which"
        )
        .into()),
    }
}

fn build_shims(llvm: &Llvm, shims: &[&str]) -> Result<()> {
    shims.iter().for_each(|shim| println!("cargo::rerun-if-changed={shim}"));
    println!("cargo::rerun-if-changed=src/orc/include");
    println!("cargo::rerun-if-changed=src/jit/llvm_versions.hpp");
    println!("cargo::rustc-env=JITSAN_LLVM_VERSION={}", llvm.ask(&["--version"])?);
    println!("cargo::rustc-env=JITSAN_LLVM_ASSERTS={}", llvm.ask(&["--assertion-mode"])?);
    let mut build = cc::Build::new();
    for flag in llvm.ask(&["--cxxflags"])?.split_whitespace() {
        match flag.strip_prefix("-I") {
            // Warnings in LLVM's headers are not ours to fix.
            Some(headers) => build.flag("-isystem").flag(headers),
            None => build.flag(flag),
        };
    }
    for name in RENAMED {
        build.define(&format!("jitsan_{name}"), format!("rust_jitsan_{name}").as_str());
    }
    // The headers' namespace too, or the linker would merge their inline functions with those that call libjitsan.
    build.define("jitsan", "rust_jitsan");
    // With assertions on, LLVM's headers call functions that a release build of it lacks.
    Ok(build.cpp(true).debug(false).define("NDEBUG", None).files(shims).try_compile("jitsan_shim")?)
}

/// Builds the tiny library that the registry embeds. A static executable cannot load one, so there it is linked in.
fn build_debugger_symbols() -> Result<()> {
    const OWN: &str = "src/registry/own_symbols.c";
    const FOREIGN: &str = "src/registry/foreign_symbols.c";
    println!("cargo::rerun-if-changed={OWN}");
    println!("cargo::rerun-if-changed={FOREIGN}");

    let mut build = cc::Build::new();
    // Link-time optimisation would rename the file-local symbols, and debuggers find them by name.
    build.pic(true).opt_level(2).debug(false).flag("-fno-lto");
    // The library is linked without the compiler's helpers.
    if env::var("TARGET")?.starts_with("aarch64") {
        build.flag("-mno-outline-atomics");
    }
    let is_static = env::var("CARGO_CFG_TARGET_FEATURE")?.split(',').any(|feature| feature == "crt-static");
    build.clone().file(FOREIGN).files(is_static.then_some(OWN)).try_compile("jitsan_symbols")?;

    for (name, define) in [("own_local.so", "-UGLOBAL_DESCRIPTOR"), ("own_global.so", "-DGLOBAL_DESCRIPTOR")] {
        let mut command = build.try_get_compiler()?.to_command();
        command.args(["-shared", "-nostdlib", "-Wl,-Bsymbolic,-z,defs", define, OWN, "-o"]);
        if !command.arg(PathBuf::from(env::var("OUT_DIR")?).join(name)).status()?.success() {
            return Err(format!("{command:?} failed").into());
        }
    }
    Ok(())
}
