//! The JIT layer, on real LLVM and under real debuggers.

#![expect(unsafe_code, reason = "calls JIT code")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "each calls code whose type is in the IR beside it")]

#[path = "../support/mod.rs"]
mod support;

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod cache;
mod constructors;
mod debugging;
mod differential;
mod errors;
mod exiting;
mod front_ends;
mod isolation;
mod jitdump;
mod lazy;
mod memory;
mod modules;
mod namespaces;
mod objects;
// Nothing in it depends on the version of LLVM.
#[cfg(feature = "llvm22")]
mod on_demand;
mod orc;
mod parallel;
mod profiling;
mod redefinition;
mod run;
mod runtime;
mod symbolizing;
mod tiers;

use std::process::Output;
use std::time::{Duration, Instant};
use std::{env, thread};

use jitsan::Registry;
use jitsan::jit::{Builder, Jit, Module, Namespace, Source};

use self::support::{assert_in_order, command, output, text};

use support::LLVM;

/// The newest of Debian's whose IR this LLVM can read.
const CLANG: &str = if LLVM < 22 { "clang-19" } else { "clang-22" };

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

/// A namespace with a registry of its own.
fn namespace_with(builder: Builder) -> (Namespace, Registry) {
    let (jit, registry) = jit_with(builder);
    (jit.namespace("test"), registry)
}

#[track_caller]
fn call(namespace: &Namespace, name: &str) -> i32 {
    unsafe { namespace.function::<unsafe extern "C" fn() -> i32>(name).unwrap().call() }
}

/// The calls of other tests hold versions back too, but not for long.
#[track_caller]
fn reclaim_all(namespace: &Namespace) {
    let started = Instant::now();
    while namespace.reclaim() > 0 {
        assert!(started.elapsed() < Duration::from_secs(120), "a version is never freed");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A module whose `caller` returns what `callee` does.
fn forwarding(caller: &str, callee: &str) -> Source {
    let text = format!("declare i32 @{callee}()  define i32 @{caller}() {{ %n = call i32 @{callee}()  ret i32 %n }}");
    Source::ir(format!("{caller}.ll"), text)
}

/// IR that lists `function` in `llvm.global_ctors` or `llvm.global_dtors`.
fn listed(kind: &str, priority: u32, function: &str) -> String {
    let row = "{ i32, ptr, ptr }";
    format!(
        "@llvm.global_{kind} = appending global [1 x {row}] [{row} {{ i32 {priority}, ptr @{function}, ptr null }}]\n"
    )
}

/// Compiles a subject with the clang that goes with this LLVM.
fn clang(source: &str, flags: &[&str]) -> String {
    support::build(CLANG, source, flags)
}

/// Runs the current test again in a process of its own, and there does `work`. Only the first process returns.
fn in_own_process(wrapper: &[&str], work: impl FnOnce()) -> Output {
    const INSIDE: &str = "JITSAN_TEST_IS_ALONE";
    if env::var_os(INSIDE).is_some() {
        work();
        println!("the work is done");
        std::process::exit(0);
    }
    let mut itself = command("env", wrapper);
    itself.arg(env::current_exe().unwrap()).args(["--nocapture", "--exact", thread::current().name().unwrap()]);
    output(itself.env(INSIDE, "1"))
}

#[track_caller]
fn assert_passes_alone(wrapper: &[&str], work: impl FnOnce()) {
    let output = in_own_process(wrapper, work);
    assert!(output.status.success() && text(&output.stdout).contains("the work is done"), "{}", text(&output.stderr));
}

/// An example, built with the same features as these tests.
fn example(name: &str) -> String {
    let layer = if cfg!(feature = "_mlir") { "mlir" } else { "llvm" };
    let features = format!("{layer}{LLVM},{}", if cfg!(feature = "loom") { "loom" } else { "" });
    support::cargo_build(name, &["--example", name, "--features", &features])
}
