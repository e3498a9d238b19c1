//! Names the shared library, and tells it where MLIR is, since Debian keeps that off the dynamic linker's path.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libjitsan.so");
    let mut settings = ["MLIR_SYS_220_PREFIX", "LLVM_SYS_221_PREFIX"].into_iter();
    settings.clone().for_each(|name| println!("cargo::rerun-if-env-changed={name}"));
    if env::var_os("CARGO_FEATURE_MLIR22").is_none() {
        return;
    }
    let prefix = settings.find_map(|name| env::var(name).ok());
    // The same order as in jitsan's own build.
    let configs = prefix.map(|prefix| format!("{prefix}/bin/llvm-config")).into_iter();
    let mut configs = configs.chain(["llvm-config-22", "llvm-config"].map(String::from));
    if let Some(answer) = configs.find_map(|config| Command::new(config).arg("--libdir").output().ok()) {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-rpath,{}", String::from_utf8_lossy(&answer.stdout).trim());
    }
}
