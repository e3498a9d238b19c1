//! Builds `tests/subjects/registry_host.rs`, which needs linking in ways that a cargo target cannot be.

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
        let target = format!("{SCRATCH}/nested");
        let library = ["build", "--locked", "--lib", "--no-default-features", "--target-dir", &target];
        stdout(command(env!("CARGO"), &library).current_dir(ROOT));

        let flags = llvm_config(22, &["--cxxflags"]);
        let side = build("g++", "llvm_side.cpp", &[flags.split_whitespace().collect(), vec!["-c", "-fPIC"]].concat());
        let libraries = match llvm {
            Llvm::Shared => llvm_config(22, &["--ldflags", "--libs"]),
            Llvm::Static => {
                llvm_config(22, &["--link-static", "--ldflags", "--libs", "orcdebugging", "native"]) + " -lz -lzstd"
            }
        };

        // clippy-driver is rustc with the lints that the rest of the code gets.
        let host = format!("{SCRATCH}/registry_host_{llvm:?}");
        let mut rustc = command("clippy-driver", &["--edition=2024", "-Dwarnings", "-O", "-o", &host]);
        rustc.arg(subject("registry_host.rs")).arg(format!("-Ldependency={target}/debug/deps"));
        rustc.arg(format!("--extern=jitsan={target}/debug/libjitsan.rlib"));
        stdout(rustc.arg(format!("-Clink-args={side} {} -lstdc++ -lm -lc", libraries.replace('\n', " "))));
        host
    })
}
