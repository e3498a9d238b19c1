//! Names the shared library, and tells it where MLIR is, since Debian keeps that off the dynamic linker's path.

#[path = "../build/llvm.rs"]
mod llvm;

use std::env;
use std::error::Error;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libjitsan.so");
    // LLVM's engines keep pointers to its listener, and debuggers to its entries.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    if env::var_os("CARGO_FEATURE_MLIR22").is_some() {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-rpath,{}", llvm::with_mlir(22)?.ask(&["--libdir"])?);
    }
    Ok(())
}
