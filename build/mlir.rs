//! Links MLIR and LLVM in llvm-sys's place, and puts our execution engine in the place of MLIR's.
//!
//! Both are done by a linker script, because neither may depend on whether melior's archives come before ours.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::llvm::{Llvm, setting};
use crate::{Result, has_feature};

/// What follows `mlirExecutionEngine` in the names of `mlir-c/ExecutionEngine.h`.
const ENGINE_FUNCTIONS: [&str; 8] =
    ["Create", "Initialize", "Destroy", "InvokePacked", "LookupPacked", "Lookup", "RegisterSymbol", "DumpToObjectFile"];

pub fn link(llvm: &Llvm, major: u32) -> Result<()> {
    let folder = PathBuf::from(llvm.ask(&["--libdir"])?);
    // As mlir-sys decides.
    let shared = has_feature(&format!("MLIR{major}_SHARED"))
        || setting("MLIR_SYS_LINK_SHARED").is_some_and(|value| value == "1")
        || !folder.join("libLLVMCore.a").exists();

    let mut script = String::from("GROUP(\n");
    let wanted: &[&str] = if shared { &["libMLIRCAPI"] } else { &["libMLIR", "libLLVM", "libPolly"] };
    let mut names: Vec<_> = fs::read_dir(&folder)?.flatten().flat_map(|file| file.file_name().into_string()).collect();
    names.retain(|name| name.ends_with(".a") && wanted.iter().any(|start| name.starts_with(start)));
    names.retain(|name| name != "libMLIRCAPIExecutionEngine.a");
    names.sort();
    if shared {
        names.extend(["libMLIR.so", "libLLVM.so"].map(String::from));
    }
    for name in names {
        writeln!(script, "\"{}\"", folder.join(name).display())?;
    }
    let mode = if shared { "--link-shared" } else { "--link-static" };
    writeln!(script, "{} -lstdc++ )", llvm.ask(&[mode, "--system-libs"])?)?;
    // An assignment wins over a definition in any archive.
    for function in ENGINE_FUNCTIONS {
        writeln!(script, "EXTERN(jitsanExecutionEngine{function})")?;
        writeln!(script, "mlirExecutionEngine{function} = jitsanExecutionEngine{function};")?;
    }

    let out = env::var("OUT_DIR")?;
    fs::write(Path::new(&out).join("libjitsan_mlir.so"), script)?;
    println!("cargo::rustc-link-search=native={out}");
    println!("cargo::rustc-link-lib=dylib=jitsan_mlir");
    Ok(())
}
