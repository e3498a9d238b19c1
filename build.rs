//! Compiles the little C and C++ that Rust cannot express.

use std::env;
use std::error::Error;
use std::path::PathBuf;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let target = env::var("TARGET")?;
    if !target.starts_with("x86_64") || !target.contains("linux") {
        return Err(format!("jitsan supports x86-64 Linux only, and the target is {target}").into());
    }
    build_debugger_symbols()
}

/// Links the descriptor and the hook into this crate, and also into a tiny library that the crate embeds.
fn build_debugger_symbols() -> Result<()> {
    const OWN: &str = "src/registry/own_symbols.c";
    const FOREIGN: &str = "src/registry/foreign_symbols.c";
    println!("cargo::rerun-if-changed={OWN}");
    println!("cargo::rerun-if-changed={FOREIGN}");

    let mut build = cc::Build::new();
    // Link-time optimisation would rename the file-local symbols, and debuggers find them by name.
    build.pic(true).opt_level(2).debug(false).flag("-fno-lto");
    build.clone().files([OWN, FOREIGN]).try_compile("jitsan_symbols")?;

    let library = PathBuf::from(env::var("OUT_DIR")?).join("mirror.so");
    let mut command = build.try_get_compiler()?.to_command();
    command.args(["-shared", "-nostdlib", "-DJITSAN_MIRROR", OWN, "-o"]).arg(library);
    if !command.status()?.success() {
        return Err(format!("{command:?} failed").into());
    }
    Ok(())
}
