//! Finds an installation of LLVM and asks about it. The C library's build script includes this file too.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

/// The path of its `llvm-config`.
pub struct Llvm(pub PathBuf);

impl Llvm {
    pub fn ask(&self, question: &[&str]) -> Result<String> {
        let output = Command::new(&self.0).args(question).output()?;
        if !output.status.success() {
            let why = String::from_utf8_lossy(&output.stderr);
            return Err(format!("{} {} failed: {why}", self.0.display(), question.join(" ")).into());
        }
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

pub fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

/// The LLVM that melior has been pointed at, or else the one that llvm-sys finds.
pub fn with_mlir() -> Result<Llvm> {
    let candidates = match setting("MLIR_SYS_220_PREFIX").or_else(|| setting("LLVM_SYS_221_PREFIX")) {
        Some(prefix) => vec![Path::new(&prefix).join("bin/llvm-config")],
        None => vec!["llvm-config-22".into(), "llvm-config".into()],
    };
    let will_do = |llvm: &Llvm| {
        llvm.ask(&["--version"]).is_ok_and(|version| version.starts_with("22."))
            && llvm.ask(&["--includedir"]).is_ok_and(|headers| Path::new(&headers).join("mlir-c/IR.h").exists())
    };
    let remedy = "the feature mlir22 needs LLVM 22 with MLIR. On Debian, install llvm-22-dev and libmlir-22-dev; \
                  elsewhere, set MLIR_SYS_220_PREFIX to where they are";
    Ok(candidates.into_iter().map(Llvm).find(will_do).ok_or(remedy)?)
}
