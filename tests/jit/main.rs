//! The JIT layer, on real LLVM and under real debuggers.

#![expect(unsafe_code, reason = "calls JIT code")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "each calls code whose type is in the IR beside it")]

#[path = "../support/mod.rs"]
mod support;

mod cache;
mod debugging;
mod errors;
mod modules;
mod profiling;
mod run;
mod runtime;

use jitsan::Registry;
use jitsan::jit::{Builder, Jit, Module, Source};

const LLVM: u32 = if cfg!(feature = "llvm19") { 19 } else { 22 };

/// A JIT with a registry of its own, so that a test can count its entries.
fn jit_with(builder: Builder) -> (Jit, Registry) {
    let registry = Registry::detached();
    (builder.registry(registry.clone()).build().unwrap(), registry)
}

fn ir(text: &str) -> Source {
    Source::ir("test.ll", text)
}

/// A module whose `f` returns `number`.
fn constant(number: i32) -> Source {
    ir(&format!("define i32 @f() {{ ret i32 {number} }}"))
}

#[track_caller]
fn call_f(module: &Module) -> i32 {
    unsafe { module.function::<unsafe extern "C" fn() -> i32>("f").unwrap().call() }
}

/// Compiles a subject with the clang that goes with this LLVM.
fn clang(source: &str, flags: &[&str]) -> String {
    support::build(&format!("clang-{LLVM}"), source, flags)
}

/// An example, built with the same features as these tests.
fn example(name: &str) -> String {
    let features = [
        ("llvm19", cfg!(feature = "llvm19")),
        ("llvm22", cfg!(feature = "llvm22")),
        ("mlir22", cfg!(feature = "mlir22")),
        ("loom", cfg!(feature = "loom")),
    ];
    let features: Vec<_> = features.into_iter().filter(|&(_, is_on)| is_on).map(|(name, _)| name).collect();
    support::cargo_build(name, &["--example", name, "--features", &features.join(",")])
}
