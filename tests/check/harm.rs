//! Ordinary programs that a tracer can easily harm. Each must do under jitsan what it does alone, whoever runs it.

use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::support::server::*;
use crate::support::users::{EVERY_USER, Stage, User};
use crate::support::*;

/// Runs the program alone and then watched, as each of `users`, and gives the watched runs.
#[track_caller]
fn assert_unharmed(users: &[User], program: &str, arguments: &[&str]) -> Vec<Checked> {
    let stage = Stage::new();
    let mut program = command(stage.copy(program), arguments);
    assert_eq!(stdout(&mut program), "done\n");
    let watch = |&user: &User| {
        let run = check_through(stage.jitsan(user), &["--timeout", DEADLINE_SECONDS], &program);
        assert!(run.status == 0 && run.stdout == "done\n" && run.findings().is_empty(), "{user:?}: {}", run.stderr);
        run
    };
    users.iter().map(watch).collect()
}

fn transfers() -> String {
    build_c("transfers.c", &[])
}

fn guarded() -> String {
    build_c("guarded.c", &[])
}

#[test]
fn an_ignored_signal_cuts_no_transfer_short() {
    assert_unharmed(&EVERY_USER, &transfers(), &["write"]);
    for call in ["writev", "send", "sendmsg", "sendfile", "recv", "recvmsg", "getrandom", "read", "datagrams"] {
        assert_unharmed(&[User::Nobody], &transfers(), &[call]);
    }
}

#[test]
fn sampling_at_the_highest_rate_cuts_no_call_short() {
    let waits = ["wait_for_events", "sleep_briefly", "send_messages", "receive_messages", "submit_and_wait"];
    let transfers = ["write_much", "get_random_bytes", "read_device", "send_file", "copy_range", "splice_a_pipe"];
    for call in waits.into_iter().chain(transfers) {
        let run = check_with(&["--sample-rate=10000"], &command(build_c("sampled.c", &[]), &[call]));
        assert!(run.status == 0 && run.json["coverage"]["jit"] != 0, "{call}: {}", run.stderr);
    }
}

#[test]
fn a_signal_with_a_handler_still_cuts_a_transfer_short() {
    for call in ["write", "recv"] {
        assert_unharmed(&[User::Nobody], &transfers(), &[call, "handled"]);
    }
}

#[test]
fn so_does_a_reader_that_leaves() {
    assert_unharmed(&[User::Nobody], &transfers(), &["write", "abandoned"]);
}

#[test]
fn a_thread_of_an_undumpable_process_is_not_taken_for_a_child() {
    assert_unharmed(&EVERY_USER, &guarded(), &["undumpable_with_threads"]);
}

/// A server that is asleep halfway through the call.
fn halfway_through(call: &str) -> Server {
    let server = Server::start(&mut command(transfers(), &[call, "waits"]));
    let is_in_call = |number: &str| {
        let is_transfer =
            [libc::SYS_write, libc::SYS_writev, libc::SYS_recvfrom].contains(&number.parse().unwrap_or(0));
        is_transfer && status_field(server.id(), "State").starts_with('S')
    };
    wait_until(|| {
        fs::read_to_string(format!("/proc/{}/syscall", server.id())).unwrap().split(' ').take(1).any(is_in_call)
    });
    server
}

#[test]
fn a_visit_neither_cuts_a_transfer_short_nor_waits_for_it() {
    for call in ["write", "writev", "recv"] {
        for visit in [&["inspect"][..], &["check", "--duration=0.05"]] {
            let mut server = halfway_through(call);
            assert_eq!(jitsan(ROOT, &[visit, &[&format!("--pid={}", server.id())]].concat()).0, 0);
            server.say("go on");
            assert_eq!(server.answer(), "done", "{call} under {visit:?}");
        }
    }
}

#[test]
fn nor_does_the_end_of_a_run() {
    let mut jitsan = Server::start(command(JITSAN, &["check", &transfers(), "write", "orphan"]).stderr(Stdio::null()));
    wait_until(|| jitsan.child.try_wait().unwrap().is_some());
    jitsan.say("go on");
    assert_eq!(jitsan.answer(), "done");
}

#[test]
fn sigtrap_keeps_its_action_and_its_place_in_the_mask() {
    for scenario in [
        "trap_handler_beside_a_blocking_thread",
        "trap_alone_is_blocked",
        "trap_is_blocked_with_no_handler",
        "trap_is_ignored",
    ] {
        assert_unharmed(&EVERY_USER, &build_c("signals.c", &[]), &[scenario]).iter().for_each(Checked::assert_clean);
    }
}

#[test]
fn an_ignored_signal_is_hidden_from_a_thread_that_waits() {
    for scenario in [
        "children_end_as_other_threads_poll",
        "children_end_as_their_parents_poll",
        "timeout_under_a_stream_of_signals",
        "ignored_signal_behind_a_handler",
    ] {
        assert_unharmed(&EVERY_USER, &build_c("signals.c", &[]), &[scenario]);
    }
}

#[test]
fn a_program_that_reads_its_signals_gets_each_once() {
    // The last is what `timeout` does.
    for kill in ["kill -TERM $0", "kill -TERM -- -$0", "kill -TERM -- $0 -$0"] {
        let mut jitsan = command(JITSAN, &["check", &build_c("signals.c", &[]), "takes_sigterm_from_a_file"]);
        let mut jitsan = Server::start(jitsan.process_group(0).stderr(Stdio::null()));
        assert_eq!(jitsan.answer(), "ready");
        stdout(&mut command("bash", &["-c", kill, &jitsan.id().to_string()]));
        assert_eq!(jitsan.answer(), "done", "{kill}");
    }
}

#[test]
fn a_daemon_that_is_closed_to_us_runs_on() {
    for scenario in ["undumpable_daemon", "sandboxed_daemon"] {
        assert_unharmed(&EVERY_USER, &guarded(), &[scenario]);
    }
    let stage = Stage::new();
    for user in [User::Root, User::RootWithoutPtrace] {
        let run = check_through(stage.jitsan(user), &[], &command(stage.copy(&guarded()), &["daemon_that_drops_root"]));
        assert_eq!((run.status, &*run.stdout), (0, "done\n"), "{user:?}: {}", run.stderr);
    }
}

#[test]
fn a_set_user_id_program_gets_its_privileges() {
    let stage = Stage::new();
    let program = stage.copy(&guarded());
    stdout(User::Root.command("sh").args(["-c", r#"chown 0 "$0" && chmod u+s "$0""#, &program]));
    for options in [&[][..], &["--skip-children", "guarded"]] {
        let run = check_through(stage.jitsan(User::Nobody), options, &command("env", &[&program, "is_root"]));
        run.assert_only_unchecked(&["privileged"]);
        assert_eq!(run.stdout, "done\n");
    }
}

#[test]
fn memory_can_still_be_locked() {
    assert_unharmed(&EVERY_USER, &guarded(), &["locks_its_memory"]).iter().for_each(Checked::assert_clean);
}

#[test]
fn jemalloc_is_not_asked_about_a_block_by_a_thread_that_is_ending() {
    let preloaded = build_c("guarded.c", &["-Wl,--no-as-needed", "-ljemalloc"]);
    for program in [preloaded, build_c("guarded.c", &["-l:libjemalloc_pic.a", "-lm", "-lstdc++"])] {
        assert_unharmed(&[User::Nobody], &program, &["detached_threads"])[0].assert_clean();
        assert_unharmed(&[User::Nobody], &program, &["detached_threads_in_a_daemon"]);
    }
}

/// It counts with the trap flag, which only this CPU lets a program set.
#[test]
#[cfg(target_arch = "x86_64")]
fn the_filter_does_not_go_through_a_large_block_page_by_page() {
    let steps = |megabytes| check(&build_c("counted_steps.c", &[]), &[megabytes]).stdout.trim().parse::<u64>().unwrap();
    // A gigabyte has 262,144 pages.
    assert!(steps("1") > 20 && steps("1024") < 10_000, "{} and {}", steps("1"), steps("1024"));
}

#[test]
fn a_program_may_trace_one_that_is_being_watched() {
    for scenario in ["child_asks_to_be_traced", "attaches_to_its_child"] {
        for run in assert_unharmed(&EVERY_USER, &guarded(), &[scenario]) {
            run.assert_only_unchecked(&["traced"]);
        }
    }
}

#[test]
fn debuggers_work_inside() {
    for (debugger, says) in [
        (&["gdb", "-nx", "-batch", "-ex", "run", "/bin/true"][..], "exited normally"),
        (
            &[
                "lldb-22",
                "--batch",
                "--no-lldbinit",
                "-O",
                "settings set target.disable-aslr false",
                "-o",
                "run",
                "/bin/true",
            ],
            "exited with status = 0",
        ),
        (&["strace", "-o", "/dev/stdout", "/bin/true"], "exit_group(0)"),
        (&["sh", "-c", "\"$0\" check true 2>&1", JITSAN], "no JIT was seen"),
    ] {
        let run = check(debugger[0], &debugger[1..]);
        assert!(run.status == 0 && run.stdout.contains(says), "{}{}", run.stdout, run.stderr);
        run.blind_spot("one tracer only");
    }
}

#[test]
fn a_process_is_audited_before_it_is_left_to_a_debugger() {
    // If gdb were the last command, it would take the shell's place, and the server's input would close.
    let script = r#"coproc { exec "$0"; }
                    printf 'make a 0\nadd a\nfree-image a\n' >&${COPROC[1]}
                    head -3 <&${COPROC[0]}
                    gdb -nx -batch -p $COPROC_PID -ex bt
                    exit"#;
    let run = check("bash", &["-c", script, &build_c("server.c", &["-lgcc_s"])]);
    assert!(
        run.stdout.contains(" in main ") && run.unchecked_ids().contains(&"traced"),
        "{}{}",
        run.stdout,
        run.stderr
    );
    assert!(run.has("stale-entry"), "{}", run.stderr);
}

#[test]
fn leak_sanitizer_works() {
    for flags in [&["-fsanitize=address"][..], &["-fsanitize=leak"], &["-fsanitize=address", "-static-libasan"]] {
        let program = build_c("guarded.c", flags);
        for run in assert_unharmed(&EVERY_USER, &program, &["ends_beside_a_thread"]) {
            run.assert_clean();
            assert!(run.stderr.contains("stepped aside, since LeakSanitizer"), "{}", run.stderr);
        }
        let leaking = check(&program, &["leaks"]);
        assert!(leaking.status != 0 && leaking.stderr.contains("77 byte(s) leaked"), "{}", leaking.stderr);
    }
    check(&build_c("faults.c", &["-fsanitize=address"]), &["joins_silently"]).root_cause("missed-notify");
}

#[test]
fn children_that_match_are_not_watched() {
    let script = format!("{} overlap; grep TracerPid /proc/self/status", build_c("faults.c", &[]));
    let skipping = |pattern| check_with(&["--skip-children", pattern], &command("sh", &["-c", &script]));
    let run = skipping("^faults$,*/gre*");
    assert!(run.status == 0 && run.stdout == "TracerPid:\t0\n", "{}{}", run.stdout, run.stderr);
    assert!(run.stderr.contains("not watched, because of --skip-children: "), "{}", run.stderr);
    skipping("^sh$").root_cause("code-overlap");
}

fn tracer_of(server: &Server) -> u32 {
    status_field(server.id(), "TracerPid").parse().unwrap()
}

#[test]
fn an_attached_server_outlives_any_signal_to_the_tracer() {
    let mut server = Server::toy("busy; progress");
    for signal in ["TERM", "USR1", "ALRM", "XCPU", "SEGV", "RTMIN"] {
        let attachment = Attachment::to(server.id(), &[]);
        send_signal(signal, tracer_of(&server));
        attachment.finish().assert_at_most_unchecked(&[
            "attached",
            "change-at-attach",
            "unfinished-at-attach",
            "cut-short",
            "list-end",
            "outlived",
            "torn-fork",
        ]);
        server.order("progress");
    }
}

#[test]
fn the_supervisor_takes_out_the_traps_of_a_tracer_that_is_killed() {
    let mut server = Server::toy("idle-thread");
    let attachment = Attachment::to(server.id(), &[]);
    server.order("cycle _ 2");
    send_signal("KILL", tracer_of(&server));
    let run = attachment.finish();
    assert!(run.status == 128 + 9 && run.stderr.contains("its breakpoints have been taken out"), "{}", run.stderr);
    server.order("cycle _ 2");
}

#[test]
fn a_reader_that_stalls_does_not_stall_the_server() {
    let mut server = Server::toy("cycle _ 1");
    let mut jitsan = command(JITSAN, &["check", "--trace=/dev/stdout", &format!("--pid={}", server.id())]);
    let mut jitsan = jitsan.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| tracer_of(&server) != 0);
    server.order("cycle _ 1; cycle _ 2000");
    send_signal("TERM", jitsan.id());
    wait_until(|| tracer_of(&server) == 0);
    let mut trace = String::new();
    jitsan.stdout.take().unwrap().read_to_string(&mut trace).unwrap();
    assert!(jitsan.wait().unwrap().success() && trace.matches("\"unregister\"").count() >= 2000);
}

fn on_a_strict_kernel(force: &str) -> Command {
    let mut jitsan = Command::new(JITSAN);
    jitsan.env("LD_PRELOAD", build_c("strict_kernel.c", &["-shared", "-fPIC"])).env("FORCE", force);
    jitsan
}

#[test]
fn a_kernel_that_refuses_forced_writes_changes_nothing() {
    for force in ["ptrace", "never"] {
        let mut server = Server::start(&mut command(guarded(), &["leader_exits"]));
        assert_eq!(server.answer(), "ready");
        let attachment = Attachment::through(on_a_strict_kernel(force), server.id(), &[]);
        server.say("");
        assert_eq!(server.answer(), "ready");
        server.order("");
        assert_eq!(attachment.detach().counts(), (1, 1));
        server.order("");
    }
    let faulty = command(build_c("faults.c", &[]), &["image_inside_a_freed_block"]);
    check_through(on_a_strict_kernel("never"), &[], &faulty).root_cause("stale-entry");
    let run = check_through(on_a_strict_kernel("nothing"), &[], &faulty);
    assert!(run.status == 125 && run.stderr.contains("lets jitsan write no breakpoint"), "{}", run.stderr);
}
