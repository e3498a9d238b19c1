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

/// The LLVM of this major version that melior has been pointed at, or else the one that llvm-sys finds.
pub fn with_mlir(major: u32) -> Result<Llvm> {
    let variable = format!("MLIR_SYS_{major}0_PREFIX");
    let candidates = match setting(&variable).or_else(|| setting(&format!("LLVM_SYS_{major}1_PREFIX"))) {
        Some(prefix) => vec![Path::new(&prefix).join("bin/llvm-config")],
        None => vec![format!("llvm-config-{major}").into(), "llvm-config".into()],
    };
    let will_do = |llvm: &Llvm| {
        llvm.ask(&["--version"]).is_ok_and(|version| version.starts_with(&format!("{major}.")))
            && llvm.ask(&["--includedir"]).is_ok_and(|headers| Path::new(&headers).join("mlir-c/IR.h").exists())
    };
    let remedy = format!(
        "the feature mlir{major} needs LLVM {major} with MLIR. On Debian, install llvm-{major}-dev and \
         libmlir-{major}-dev; elsewhere, set {variable} to where they are"
    );
    Ok(candidates.into_iter().map(Llvm).find(will_do).ok_or(remedy)?)
}
