//! The watched program behaves as it does alone.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use crate::support::users::{Stage, User};
use crate::support::*;

fn processes() -> String {
    build_c("processes.c", &[])
}

#[track_caller]
fn assert_undisturbed(scenario: &str, events: u64) {
    stdout(&mut command(processes(), &[scenario]));
    let run = check(&processes(), &[scenario]);
    // Some scenarios leave a child behind that only sends signals.
    run.assert_clean_but_for(&["outlived"]);
    assert_eq!(run.counts().0, events);
}

#[test]
fn every_signal_reaches_its_handler() {
    assert_undisturbed("signals", 59);
    assert_undisturbed("stopped_child", 1);
    assert_undisturbed("stopped_twice_in_one_call", 1);
}

#[test]
fn only_a_signal_with_a_handler_interrupts_a_call() {
    assert_undisturbed("ignored_signal_wakes_nobody", 1);
    assert_undisturbed("ignored_signal_wakes_no_ring", 1);
    assert_undisturbed("handled_signal_still_wakes", 1);
}

#[test]
fn more_processes_than_file_descriptors_are_all_watched() {
    // With this body, each call of the hook takes a step, and so a write to the program's code.
    let program = build_c("processes.c", &["-DTOY_HOOK_BODY=static volatile int calls; ++calls"]);
    for (limit, workers) in [("1024", 1100), ("16", 20)] {
        let limited = command("sh", &["-c", r#"ulimit -n "$0" && exec "$@""#, limit, JITSAN]);
        let run = check_through(limited, &[], &command(&program, &["many_workers", &workers.to_string()]));
        run.root_cause("duplicate-register");
        assert!(
            run.stdout == "all finished\n" && run.counts().0 == workers + 1 && run.unchecked().is_empty(),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn signals_do_not_disturb_stepping_over_a_breakpoint() {
    let program = build_c("processes.c", &["-DTOY_HOOK_BODY=static volatile int calls; ++calls"]);
    let run = check(&program, &["signal_storm"]);
    run.assert_clean();
    assert_eq!(run.counts(), (2000, 2000));
}

#[test]
fn a_thread_that_blocks_every_signal_is_watched_all_the_same() {
    assert_undisturbed("all_blocked", 1);
}

#[test]
fn children_and_threads_are_followed() {
    assert_undisturbed("spawning", 4);
    assert_undisturbed("code_moved_to_anonymous_memory", 1);
    assert_undisturbed("exec_from_a_thread", 2);
    assert_undisturbed("leader_exits_first", 100);
    (0..20).for_each(|_| check(&processes(), &["exit_amid_threads"]).assert_clean_but_for(&["cut-short"]));
}

#[test]
fn hundreds_of_threads() {
    let run = check(&build_c("threads.c", &[]), &["mutex", "400", "3", "0"]);
    run.assert_clean();
    assert_eq!((run.counts(), &run.json["races"]["threads"]), ((1200, 1200), &400.into()));
}

#[test]
fn a_shell_sees_the_same_streams_files_signals_and_limits() {
    let script =
        r#"cat; echo to-stderr >&2; ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; "$0" once"#;
    let run = |wrapper: &[&str]| {
        let mut shell = command("sh", &["-c", r#"trap '' PIPE HUP; ulimit -Sn 200; echo input | "$@""#, "sh"]);
        output(shell.args(wrapper).args(["sh", "-c", script, &processes()]))
    };
    let (alone, watched) = (run(&[]), run(&[JITSAN, "check", "--"]));
    assert_eq!(text(&alone.stdout), text(&watched.stdout));
    assert!(text(&watched.stderr).starts_with("to-stderr\njitsan: no findings\n  debuggers: 1 registered"));
}

#[test]
fn ctrl_c_and_ctrl_z_work_on_a_terminal() {
    stdout(&mut command(
        python_tool("python"),
        &[&subject("terminal.py"), JITSAN, "check", "--", &processes(), "echo"],
    ));
}

/// `processes echo` under jitsan, in a process group of its own. The time limit ends any wait for its output.
struct Echo {
    jitsan: Child,
    program: String,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Echo {
    fn start() -> Self {
        let mut jitsan = command(JITSAN, &["check", "--timeout", DEADLINE_SECONDS, "--", &processes(), "echo"]);
        jitsan.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut jitsan = jitsan.spawn().unwrap();
        let mut lines = BufReader::new(jitsan.stdout.take().unwrap()).lines();
        let program = lines.next().unwrap().unwrap().split(' ').nth(1).unwrap().to_owned();
        Self { jitsan, program, lines }
    }

    /// Asks until the program has had `count` signals, and then long enough for a wrongly repeated one to show.
    fn expect_signals(&mut self, count: usize) {
        let mut agreed = 0;
        while agreed < 10 {
            std::thread::sleep(std::time::Duration::from_millis(20));
            self.jitsan.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
            let line = self.lines.by_ref().map(Result::unwrap).find(|line| line.starts_with("line")).unwrap();
            let seen: usize = line.rsplit('=').next().unwrap().parse().unwrap();
            assert!(seen <= count, "{line}");
            agreed += usize::from(seen == count);
        }
    }
}

#[test]
fn a_signal_to_jitsan_or_to_its_group_reaches_the_program_once() {
    let mut echo = Echo::start();
    let (jitsan, group) = (echo.jitsan.id().to_string(), format!("-{}", echo.jitsan.id()));
    for (count, (signal, target)) in
        (1..).zip([("TERM", &jitsan), ("RTMIN", &jitsan), ("INT", &group), ("TERM", &group)])
    {
        stdout(&mut command("bash", &["-c", "kill -s $0 -- $1", signal, target]));
        echo.expect_signals(count);
    }
    assert!(echo.jitsan.wait().unwrap().success());
}

#[test]
fn killing_jitsan_leaves_no_process_behind() {
    let mut echo = Echo::start();
    let _input = echo.jitsan.stdin.take();
    echo.jitsan.kill().unwrap();
    echo.jitsan.wait().unwrap();
    // The program holds the other end of this pipe for as long as it lives.
    assert!(echo.lines.next().is_none());
    let status = fs::read_to_string(format!("/proc/{}/status", echo.program)).unwrap_or_default();
    assert!(!status.contains("stop"), "{status}");
}

#[test]
fn a_child_that_outlives_the_program_is_let_go_unharmed() {
    for _ in 0..10 {
        let run = check(&processes(), &["outliving_child"]);
        run.assert_clean_but_for(&["outlived", "cut-short"]);
        assert_eq!(run.stdout, "the child finished\n");
        run.blind_spot("outlived the program");
    }
    let waited = check_with(&["--wait-for-children"], &command(processes(), &["outliving_child"]));
    assert!(waited.counts().0 > 10_000 && !waited.stderr.contains("outlived"), "{}", waited.stderr);
}

#[test]
fn the_child_of_a_process_that_is_killed_as_it_forks_is_followed() {
    let run = check_with(&["--timeout", DEADLINE_SECONDS], &command(processes(), &["killed_in_a_fork"]));
    run.assert_clean();
    assert_eq!((&*run.stdout, run.counts()), ("the orphan finished\n", (1, 1)));
}

#[test]
fn a_thread_that_is_killed_as_it_execs_is_not_waited_for() {
    let run = check_with(&["--timeout", DEADLINE_SECONDS], &command(processes(), &["killed_in_an_exec"]));
    run.assert_clean();
    assert!(run.counts() == (1, 1) && !run.stderr.contains("outlived"), "{}", run.stderr);
}

#[test]
fn jitsan_does_not_wait_for_a_daemon() {
    // The daemon lives until we close its input, which we do only once jitsan has ended.
    let mut jitsan = command(JITSAN, &["check", "--", "sh", "-c", "exec 3<&0; (cat <&3; echo survived) &"]);
    let mut jitsan = jitsan.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let input = jitsan.stdin.take();
    assert!(jitsan.wait().unwrap().success());
    drop(input);
    let mut printed = String::new();
    jitsan.stdout.unwrap().read_to_string(&mut printed).unwrap();
    assert_eq!(printed, "survived\n");
}

#[test]
fn findings_survive_a_crash_and_a_hang() {
    let faults = build_c("faults.c", &[]);
    assert_eq!(check(&faults, &["crashes_afterwards"]).root_cause("code-overlap")["count"], 1);
    assert_eq!(check(&faults, &["crashes_afterwards", "fixed"]).status, 128 + 6);

    let hanging = command("sh", &["-c", r#"sleep 1000 & "$0" hangs_afterwards"#, &faults]);
    let hung =
        patiently(|limit| check_with(&["--timeout", &limit.to_string()], &hanging), |run| run.stdout == "hanging\n");
    hung.root_cause("code-overlap");
    assert!(hung.json["timed_out"] == true && hung.stderr.contains("time limit"));
    assert_eq!(check_with(&["--timeout", "0.1"], &command("sleep", &["1000"])).status, 128 + 9);
}

#[test]
fn it_needs_no_privileges() {
    let stage = Stage::new();
    let check = |program: &str, arguments: &[&str]| {
        check_through(stage.jitsan(User::Nobody), &[AMPLE_RACE_BUDGET], &command(stage.copy(program), arguments))
    };
    check(&build_c("threads.c", &[]), &["two-locks", "2", "200", "1000"]).root_cause("list-race");
    check(&processes(), &["undumpable_child"]).assert_clean();
}

#[test]
fn a_refusal_of_ptrace_gives_the_remedy() {
    let traced = text(&output(&mut command("strace", &["-f", "-o", "/dev/null", JITSAN, "check", "true"])).stderr);
    assert!(traced.contains("(strace) is already tracing jitsan"), "{traced}");

    let filtered = output(&mut command(build_c("without_ptrace.c", &[]), &[JITSAN, "check", "--", "true"]));
    assert_eq!(filtered.status.code(), Some(125));
    assert!(text(&filtered.stderr).contains("--cap-add=SYS_PTRACE"));
}
