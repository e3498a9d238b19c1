//! Real gdb, lldb and perf on JIT code.

use std::fs;
use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use jitsan::jit::{Jit, Namespace, Source};

use crate::support::*;
use crate::{assert_in_order, clang, example};

fn stop_here() -> String {
    let source = fs::read_to_string(subject("stepping.c")).unwrap();
    format!("stepping.c:{}", source.lines().position(|line| line.contains("STOP HERE")).unwrap() + 1)
}

/// As IR, and as an object in which every function has a section of the same name.
fn programs() -> [Command; 2] {
    let same_names = ["-g", "-c", "-fPIC", "-ffunction-sections", "-fno-unique-section-names"];
    [&["-g", "-S", "-emit-llvm"][..], &same_names].map(|flags| command(JITSAN, &["run", &clang("stepping.c", flags)]))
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
fn gdb_breaks_in_a_function_that_has_a_section_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    for (object, has_text) in with_function_sections(&folder).iter().zip([true, true, false]) {
        for gdb in gdbs() {
            let script = "break innermost\nrun\ninfo symbol middle\nbacktrace\ncontinue";
            let printed = gdb_at(gdb, script, &command(JITSAN, &["run", object]));
            assert_in_order(&printed, &["innermost (argument=6)", "middle (argument=5)", "exited normally"]);
            assert!(has_text || printed.contains("middle in section .text of"), "{printed}");
        }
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
fn a_pending_breakpoint_fires_in_a_lazy_function() {
    let program = command(JITSAN, &["run", "--lazy", &clang("stepping.c", &["-g", "-S", "-emit-llvm"])]);
    let script = format!(
        "break middle\nbreak innermost\nrun\ncontinue\nbreak {}\ncontinue\nprint local\nbacktrace\ncontinue",
        stop_here()
    );
    let parts = [
        "1, middle (argument=5)",
        "2, innermost (argument=6)",
        "$1 = 42",
        "innermost (argument=6)",
        "middle (argument=5)",
        "main () at",
        "exited normally",
    ];
    assert_in_order(&gdb(&script, &program), &parts);
}

/// The test runs itself under gdb. The first version of `f` has itself replaced, and then calls the second.
#[test]
fn gdb_names_the_right_version_in_each_frame() {
    const INSIDE: &str = "JITSAN_TEST_IS_DEBUGGED";
    static NAMESPACE: LazyLock<Namespace> = LazyLock::new(|| Jit::new().unwrap().namespace("versions"));
    extern "C" fn replace() {
        let second = Source::bitcode("second", fs::read(std::env::var(INSIDE).unwrap()).unwrap());
        unsafe { NAMESPACE.redefine(second).unwrap() };
        NAMESPACE.reclaim();
    }
    let version = |number: &str| clang("versions.c", &["-g", "-c", "-emit-llvm", &format!("-DVERSION={number}")]);
    if std::env::var_os(INSIDE).is_some() {
        unsafe { NAMESPACE.redefine(Source::bitcode("first", fs::read(version("1")).unwrap())).unwrap() };
        let f = NAMESPACE.function::<unsafe extern "C" fn(extern "C" fn()) -> i32>("f").unwrap();
        return assert_eq!(unsafe { f.call(replace) }, 12);
    }
    // It is built here, so that gdb has no compiler to follow.
    version("1");
    let name = "debugging::gdb_names_the_right_version_in_each_frame";
    let mut itself = command("env", &[&format!("{INSIDE}={}", version("2"))]);
    itself.arg(std::env::current_exe().unwrap()).args(["--exact", name]);
    let printed = gdb("break versions.c:12\nrun\nbacktrace 2\ncontinue", &itself);
    assert_in_order(&printed, &["#0  f (second=", "versions.c:12", " in f (first=", "versions.c:8", "1 passed"]);
}

#[test]
fn redefinitions_under_four_callers_are_clean_and_take_no_more_memory() {
    let run = check(&example("soak"), &["1000", "redefine"]);
    run.assert_clean();
    // One entry is for the stubs.
    assert_eq!(run.counts(), (1001, 1001));
}

#[test]
fn the_repl_redefines_and_is_clean() {
    let mut session = tempfile::NamedTempFile::new().unwrap();
    let lines = "step = + x 1\ntwice = step step x\ntwice 5\nstep = * x 10\r\n\ntwice 5\nstep = rand x\n+ 1\n\
                 fact = if x * x fact - x 1 1\nstep fact 5";
    session.write_all(lines.as_bytes()).unwrap();
    let run = check("sh", &["-c", r#"exec "$0" < "$1""#, &example("repl"), &session.path().display().to_string()]);
    run.assert_clean();
    assert_in_order(
        &run.stdout,
        &["7\n500\nerror: cannot link step: missing rand", "error: the expression", "\n1200\n"],
    );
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
    stress.arg(std::env::current_exe().unwrap()).args([
        "modules::",
        "runtime::",
        "cache::",
        "namespaces::",
        "lazy::",
        "redefinition::",
    ]);
    // These two start jitsan, which cannot work under ptrace.
    let output = output(stress.args(["--skip", "the_demos_tests_are_clean", "--skip", "a_short_soak"]));
    let report = text(&output.stderr);
    assert!(output.status.success() && report.contains("no failure and 0 warnings in 1 round of"), "{report}");
    assert!(!report.contains("no JIT was seen") && !report.contains("fails under ptrace"), "{report}");
}
