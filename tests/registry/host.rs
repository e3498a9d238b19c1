//! Builds the Rust subjects that need linking in ways that a cargo target cannot be.

use std::path::Path;
use std::sync::OnceLock;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Llvm {
    Shared,
    Static,
}

pub fn host(llvm: Llvm) -> &'static str {
    static BUILT: [OnceLock<String>; 2] = [const { OnceLock::new() }; 2];
    BUILT[llvm as usize].get_or_init(|| {
        let flags = llvm_config(22, &["--cxxflags"]);
        let side = build("g++", "llvm_side.cpp", &[flags.split_whitespace().collect(), vec!["-c", "-fPIC"]].concat());
        let libraries = match llvm {
            Llvm::Shared => llvm_config(22, &["--ldflags", "--libs"]),
            Llvm::Static => {
                llvm_config(22, &["--link-static", "--ldflags", "--libs", "orcdebugging", "native"]) + " -lz -lzstd"
            }
        };

        let link = format!("-Clink-args={side} {} -lstdc++ -lm -lc", libraries.replace('\n', " "));
        build_on_registry("registry_host.rs", &format!("registry_host_{llvm:?}"), &link, &[])
    })
}

pub fn static_executable() -> String {
    const STATIC: &str = "-Ctarget-feature=+crt-static";
    // With a target named, the flag stays off build scripts and macros, which cannot be static.
    let for_cargo = ["--target=host-tuple", "--config", &format!("build.rustflags = ['{STATIC}']")];
    build_on_registry("static_host.rs", "static_host", STATIC, &for_cargo)
}

/// Builds a subject against the crate with no features.
fn build_on_registry(source: &str, name: &str, option: &str, for_cargo: &[&str]) -> String {
    let library = cargo_build("jitsan", &[&["--lib", "--no-default-features"], for_cargo].concat());
    let (dependencies, program) = (Path::new(&library).with_file_name("deps"), format!("{SCRATCH}/{name}"));
    // clippy-driver is rustc with the lints that the rest of the code gets.
    let mut rustc = command("clippy-driver", &["--edition=2024", "-Dwarnings", "-O", option, "-o", &program]);
    rustc.arg(subject(source)).arg(format!("-Ldependency={}", dependencies.display()));
    // Macros are built beside these tests.
    rustc.arg(format!("-Ldependency={}", Path::new(JITSAN).with_file_name("deps").display()));
    stdout(rustc.arg(format!("--extern=jitsan={library}")));
    program
}
