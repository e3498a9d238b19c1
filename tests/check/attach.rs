//! `check --pid` and `--live`, on a toy server that does as it is told.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::support::server::*;
use crate::support::*;

/// Every executable mapping of a process, with its contents.
fn code_of(process: u32) -> Vec<(String, Vec<u8>)> {
    let memory = File::open(format!("/proc/{process}/mem")).unwrap();
    let read = |line: &str| {
        let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        (line.to_owned(), bytes)
    };
    let maps = fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
    maps.lines().filter(|line| line.contains("xp ") && !line.contains("[vsyscall]")).map(read).collect()
}

#[test]
fn a_busy_server_is_unharmed_by_200_visits() {
    let mut server = Server::toy("make old 0; add old; busy; progress");
    let (code, mut registered, mut holds) = (code_of(server.id()), 0, 0);
    for visit in 0..200 {
        let ending = ["by itself", "INT", "TERM", "by itself"][visit % 4];
        let duration = format!("--duration=0.0{}", visit % 30 + 1);
        let attachment = Attachment::to(server.id(), &[&duration[..]][..usize::from(ending == "by itself")]);
        if ending != "by itself" {
            server.order("progress");
            send_signal(ending, attachment.jitsan.id());
        }
        let run = attachment.finish();
        assert!(run.status == 0 && run.findings().is_empty(), "visit {visit}: {}", run.stderr);
        assert!(run.json["found"].as_u64() >= Some(1) && status_field(server.id(), "TracerPid") == "0");
        (registered, holds) = (registered + run.counts().0, holds + run.json["races"]["holds"].as_u64().unwrap());
        // A trap that was left in any thread or child would end the server here.
        server.order("progress");
    }
    assert!(registered > 2000 && holds > 100, "{registered} registrations and {holds} holds");
    assert!(code_of(server.id()) == code, "the server's code has changed");
}

#[test]
fn the_server_outlives_a_jitsan_that_is_killed_outright() {
    let mut server = Server::toy("busy; progress");
    let attachment = Attachment::to(server.id(), &[]);
    server.order("progress");
    assert_eq!(status_field(status_field(server.id(), "TracerPid").parse().unwrap(), "Name"), "jit-tracer");
    send_signal("KILL", attachment.jitsan.id());
    let run = attachment.finish();
    assert!(run.status == -1 && run.counts().0 > 0 && status_field(server.id(), "TracerPid") == "0");
    server.order("progress");
}

#[test]
fn a_thread_may_exec_though_its_leader_had_ended_before_we_came() {
    let mut server = Server::start(&mut command(build_c("processes.c", &[]), &["exec_without_a_leader"]));
    assert_eq!(server.answer(), "ready");
    let mut attachment = Attachment::to(server.id(), &[]);
    server.say("go");
    wait_until(|| attachment.jitsan.try_wait().unwrap().is_some());
    let run = attachment.finish();
    run.assert_clean_but_for(&["attached"]);
    assert_eq!(run.counts(), (2, 2));
}

#[test]
fn a_change_that_was_under_way_is_no_finding() {
    for (before, after) in [
        ("add a", "withdraw a"),
        ("link a", "register a; withdraw a"),
        ("register a", "link a; withdraw a"),
        ("add b; tear a", "link a; register a; withdraw b"),
        ("add a; add b; unlink a", "unregister a; withdraw b"),
        ("add a; add b; unregister a", "unlink a; withdraw b"),
        ("link a; link b", "register a; register b"),
        ("table", "untable"),
    ] {
        let mut server = Server::toy(&format!("make a 0; make b 1; {before}"));
        let attachment = Attachment::to(server.id(), &[]);
        server.order(&format!("{after}; cycle _ 3"));
        attachment.detach().assert_clean_but_for(&[
            "attached",
            "change-at-attach",
            "unfinished-at-attach",
            "tables-at-attach",
        ]);
    }
}

#[test]
fn a_change_that_is_under_way_at_the_end_is_no_finding() {
    for orders in ["link b", "register b", "unlink a", "unregister a", "tear b"] {
        let mut server = Server::toy("make a 0; make b 1");
        let attachment = Attachment::to(server.id(), &[]);
        server.order(&format!("add a; {orders}"));
        attachment.detach().assert_only_unchecked(&["attached", "cut-short"]);
    }
}

#[test]
fn what_came_before_is_unchecked() {
    let server = Server::toy("make a 0; add a");
    let run = Attachment::to(server.id(), &["--duration=0.01", "--deny-unchecked", "--require-jit"]).finish();
    assert_eq!((run.status, &run.json["found"], run.counts()), (68, &1.into(), (0, 0)), "{}", run.stderr);
    run.blind_spot("frees");
}

#[test]
fn faults_are_found_against_entries_from_before() {
    for (before, after, rule) in [
        ("add a", "make over 0; add over", "code-overlap"),
        ("add a; make over 0; add over", "cycle _ 1", "code-overlap"),
        ("add a", "free-image a; cycle _ 2", "stale-entry"),
        ("add a", "withdraw a; cycle _ 2; unregister a", "unknown-unregister"),
        ("add a; cycle _ 1", "cycle _ 2; register a; register a", "duplicate-register"),
        ("add a; cycle _ 1", "cycle _ 2; unlink a; cycle _ 3", "missed-notify"),
    ] {
        let mut server = Server::toy(&format!("make a 0; {before}"));
        let attachment = Attachment::to(server.id(), &[]);
        server.order(after);
        attachment.detach().root_cause(rule);
    }
}

#[test]
fn a_finding_is_printed_while_the_server_runs_and_the_trace_gives_it_again() {
    let (mut server, folder) = (Server::toy("make a 0; add a"), tempfile::tempdir().unwrap());
    let mut attachment = Attachment::to(server.id(), &["--live", &format!("--trace={}/t", folder.path().display())]);
    server.order("make over 0; add over");
    attachment.await_text("error[code-overlap]");
    server.order("withdraw over; add over; withdraw over; add over");
    let run = attachment.detach();
    assert!(run.stderr.matches("error[code-overlap]").count() == 2 && run.findings()[0]["count"] == 3);

    assert_eq!(jitsan(&folder, &["report", "t", "--json=again", "--html=page"]).0, 66);
    assert_eq!(json(folder.path().join("again")), run.json);
    assert!(fs::read_to_string(folder.path().join("page")).unwrap().contains("1 listed before attach"));
}

#[test]
fn a_server_that_dies_ends_the_visit() {
    let mut server = Server::toy("cycle _ 1");
    let attachment = Attachment::to(server.id(), &[]);
    server.say("abort");
    assert_eq!(attachment.finish().json["exit_signal"], libc::SIGABRT);
    assert_eq!(server.child.wait().unwrap().signal(), Some(libc::SIGABRT));
}

#[test]
fn a_stopped_server_stays_stopped() {
    let mut server = Server::toy("cycle _ 1");
    let is_stopped = |process| status_field(process, "State").starts_with('T');
    send_signal("STOP", server.id());
    wait_until(|| is_stopped(server.id()));
    assert_eq!(Attachment::to(server.id(), &["--duration=0.05"]).finish().status, 0);
    wait_until(|| is_stopped(server.id()));
    send_signal("CONT", server.id());
    server.order("cycle _ 1");
}

#[test]
fn a_refusal_names_its_cause_and_its_cure() {
    let (server, folder) = (Server::toy("cycle _ 1"), public_folder());
    let pid = format!("--pid={}", server.id());
    let attachment = Attachment::to(server.id(), &[]);
    let tracer = status_field(server.id(), "TracerPid");
    for name in ["check", "inspect"] {
        let (status, message) = jitsan(&folder, &[name, &pid]);
        assert!(status == 125 && message.contains(&format!("Process {tracer} (jitsan) is already")), "{message}");
    }
    attachment.detach();

    let (shy, copy) = (folder.path().join("server"), folder.path().join("jitsan"));
    stdout(command("cp", &[JITSAN, &build_c("server.c", &["-lgcc_s"])]).arg(folder.path()));
    let mut server = Server::start(&mut unprivileged(Command::new(shy)));
    server.order("undumpable");
    let refused = output(unprivileged(Command::new(copy)).args(["check", &format!("--pid={}", server.id())]));
    let message = text(&refused.stderr);
    assert!(refused.status.code() == Some(125) && message.contains("not dumpable") && message.contains("sudo"));

    let (status, message) = jitsan(&folder, &["check", "--pid=2147483647"]);
    assert!(status == 125 && message.contains("no process 2147483647"), "{message}");
}

/// `JITSAN_EVENTS=1000000` gives the figure in the manual.
#[test]
fn memory_does_not_grow_with_the_events() {
    let events: u64 = std::env::var("JITSAN_EVENTS").map_or(60_000, |it| it.parse().unwrap());
    let mut server = Server::toy("make a 0; add a; make over 0; add over");
    let attachment = Attachment::to(server.id(), &["--live"]);
    let tracer = status_field(server.id(), "TracerPid").parse().unwrap();
    let mut kilobytes_after = |events: u64| {
        server.order(&format!("cycle _ {}", events / 2));
        status_field(tracer, "RssAnon").trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    let (early, late) = (kilobytes_after(events / 10), kilobytes_after(events / 10 * 9));
    println!("{early} kB after {} events, and {late} kB after {events}", events / 10);
    assert!(late < early + 400);
    assert_eq!(attachment.detach().counts(), (events / 2, events / 2));
}
