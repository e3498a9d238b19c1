//! Real gdb, lldb and perf on JIT code.

use std::fs;
use std::process::Command;

use crate::support::*;
use crate::{clang, example};

fn stop_here() -> String {
    let source = fs::read_to_string(subject("stepping.c")).unwrap();
    format!("stepping.c:{}", source.lines().position(|line| line.contains("STOP HERE")).unwrap() + 1)
}

/// As IR, and as an object in which every function has a section of the same name.
fn programs() -> [Command; 2] {
    let same_names = ["-g", "-c", "-fPIC", "-ffunction-sections", "-fno-unique-section-names"];
    [&["-g", "-S", "-emit-llvm"][..], &same_names].map(|flags| command(JITSAN, &["run", &clang("stepping.c", flags)]))
}

#[track_caller]
fn assert_in_order(printed: &str, parts: &[&str]) {
    parts
        .iter()
        .fold(printed, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("no {part} in\n{printed}")).1);
}

#[test]
fn gdb_stops_on_a_line_prints_a_local_and_walks_the_stack() {
    for program in programs() {
        let printed = gdb(&format!("break {}\nrun\nprint local\nbacktrace\ncontinue", stop_here()), &program);
        let parts =
            ["$1 = 42", "innermost (argument=6)", "middle (argument=5)", "main () at", "start_main", "exited normally"];
        assert_in_order(&printed, &parts);
    }
}

#[test]
fn lldb_stops_on_a_line_prints_a_local_and_walks_the_stack() {
    for program in programs() {
        let printed = lldb(&[&format!("b {}", stop_here()), "run", "frame variable local", "bt", "continue"], &program);
        let parts =
            ["local = 42", "innermost(argument=6)", "middle(argument=5)", "main at", "start_main", "status = 0"];
        assert_in_order(&printed, &parts);
    }
}

#[test]
fn breakpoints_fire_again_in_new_code_at_the_same_address() {
    let folder = tempfile::tempdir().unwrap();
    let mut program = Command::new(example("reload"));
    for name in ["gen_a", "gen_b", "gen_a", "gen_c"] {
        let file = folder.path().join(name);
        fs::write(&file, format!("define void @{name}() {{ ret void }}")).unwrap();
        program.arg(file).arg(name);
    }
    let by_gdb = gdb("break gen_a\nbreak gen_b\nbreak gen_c\nrun\ncontinue\ncontinue\ncontinue\ncontinue", &program);
    assert_in_order(&by_gdb, &["in gen_a ()", "in gen_b ()", "in gen_a ()", "in gen_c ()", "exited normally"]);
    let by_lldb = lldb(&["b gen_a", "b gen_b", "b gen_c", "run", "c", "c", "c", "c"], &program);
    assert_in_order(&by_lldb, &["`gen_a\n", "`gen_b\n", "`gen_a\n", "`gen_c\n", "status = 0"]);

    for printed in [by_gdb, by_lldb] {
        let addresses: Vec<_> = printed.lines().filter_map(|line| Some(line.split_once(" was at ")?.1)).collect();
        assert!(addresses.len() == 4 && addresses.iter().all(|address| *address == addresses[0]), "{addresses:?}");
    }
    // The cure for gdb costs nothing under any other tracer.
    assert_eq!(check_with(&[], &program).counts(), (4, 4));
}

#[test]
fn perf_names_jit_functions_on_request() {
    let folder = tempfile::tempdir().unwrap();
    let report = |flags: &[&str]| {
        let mut record =
            command("perf", &["record", "--quiet", "--no-buildid-cache", "--event=cpu-clock:u", "--output=data"]);
        record.args([
            "sh",
            "-c",
            r#"echo $$; exec "$@""#,
            "sh",
            JITSAN,
            "run",
            &clang("hot_loop.c", &["-c", "-emit-llvm"]),
        ]);
        let pid = stdout(record.args(flags).current_dir(&folder));
        let report =
            stdout(command("perf", &["report", "--stdio", "--input=data", "--sort=symbol"]).current_dir(&folder));
        let _ = fs::remove_file(format!("/tmp/perf-{}.map", pid.trim()));
        report
    };
    assert!(report(&["--perf-map"]).contains("hot_loop"));
    assert!(!report(&[]).contains("hot_loop"));
}

#[test]
fn our_own_tests_are_clean_under_stress() {
    // This is the first round that has four threads.
    let mut stress = command(JITSAN, &["stress", "--rounds=3", "--shard=3/3", "--deny-warnings", "--"]);
    stress.arg(std::env::current_exe().unwrap()).args(["modules::", "runtime::", "cache::"]);
    // These two start jitsan, which cannot work under ptrace.
    let output = output(stress.args(["--skip", "the_demos_tests_are_clean", "--skip", "a_short_soak"]));
    let report = text(&output.stderr);
    assert!(output.status.success() && report.contains("no failure and 0 warnings in 1 round of"), "{report}");
    assert!(!report.contains("no JIT was seen") && !report.contains("fails under ptrace"), "{report}");
}
