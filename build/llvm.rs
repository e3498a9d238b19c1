//! One installation of LLVM.

use std::path::PathBuf;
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

    pub fn build_shims(&self, shims: &[&str]) -> Result<()> {
        shims.iter().for_each(|shim| println!("cargo::rerun-if-changed={shim}"));
        println!("cargo::rustc-env=JITSAN_LLVM_VERSION={}", self.ask(&["--version"])?);
        let mut build = cc::Build::new();
        for flag in self.ask(&["--cxxflags"])?.split_whitespace() {
            match flag.strip_prefix("-I") {
                // Warnings in LLVM's headers are not ours to fix.
                Some(headers) => build.flag("-isystem").flag(headers),
                None => build.flag(flag),
            };
        }
        // With assertions on, LLVM's headers call functions that a release build of it lacks.
        Ok(build.cpp(true).debug(false).define("NDEBUG", None).files(shims).try_compile("jitsan_shim")?)
    }
}
