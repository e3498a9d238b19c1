//! The example that puts cranelift-jit on a description, under each consumer.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::perf::Recording;
use crate::support::*;

fn countdown(from: &str) -> Command {
    static BUILT: LazyLock<String> = LazyLock::new(|| {
        let target = format!("{SCRATCH}/cranelift");
        let mut build = command(env!("CARGO"), &["build", "--locked", "--target-dir", &target]);
        // This lints the example as it builds it.
        stdout(build.current_dir(format!("{ROOT}/examples/cranelift")).env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver"));
        format!("{target}/debug/jitsan-on-cranelift")
    });
    command(&*BUILT, &[from])
}

#[test]
fn the_glue_is_at_most_15_lines() {
    let glue = fs::read_to_string(format!("{ROOT}/examples/cranelift/src/glue.rs")).unwrap();
    let lines = glue.lines().skip_while(|line| !line.starts_with("pub fn")).count();
    // `main` has one that calls it, and one that registers the description.
    assert!((1..=15 - 2).contains(&lines), "{glue}");
}

#[test]
fn a_panic_passes_its_frames_under_each_unwinder() {
    for unwinder in and_condas(["", LIBUNWIND], [NEW_LIBGCC]) {
        let printed = stdout(countdown("10").env("LD_PRELOAD", unwinder));
        assert_eq!(printed, "caught a panic that came through JIT code\n", "{unwinder}");
    }
}

#[test]
fn gdb_and_lldb_show_its_lines_and_its_caller() {
    for debugger in gdbs() {
        let printed = gdb_at(debugger, "break countdown.toy:4\nrun\nbacktrace", &countdown("10"));
        assert_in_order(&printed, &["4\t    report()", "#0  countdown () at ", "countdown.toy:4", "::main"]);
    }
    let printed = lldb(&["breakpoint set --file countdown.toy --line 4", "run", "bt"], &countdown("10"));
    assert_in_order(&printed, &["(lldb) bt", "countdown at countdown.toy:4", "::main"]);
}

#[test]
fn perf_names_it_and_the_detector_finds_all_of_it_described() {
    let (mut program, folder) = (countdown("1000000000"), tempfile::tempdir().unwrap());
    program.env("JITDUMPDIR", folder.path());
    check_with(&["--deny-warnings", "--require=gdb=99,unwind=99,perf=99"], &program).assert_clean();

    let recording = Recording::of(&program, &[]);
    assert!(recording.inject());
    assert_eq!(Vec::from_iter(recording.names_in_jit_code().into_keys()), ["countdown"]);
    assert!(recording.annotate("countdown").contains("n = n - 1"));
}
