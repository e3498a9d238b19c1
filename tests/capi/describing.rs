//! `jitsan_describe` and `jitsan_symbolize`, in programs that have no LLVM.

use std::process::Command;

use crate::support::perf::Recording;
use crate::support::*;
use crate::{PREFIXES, flags};

const WAYS: [&str; 3] = ["object", "unloaded", "functions"];

fn on_the_library(compiler: &str, source: &str) -> String {
    let flags = flags(&PREFIXES[1], &[]) + " -g -O1 -pthread -Wall -Wextra -Werror";
    build(compiler, source, &Vec::from_iter(flags.split_whitespace()))
}

fn own_linker(guest_flags: &[&str], how: &str, turns: &str) -> Command {
    let guest = build("clang-22", "guest.cpp", &[&["-c", "-g", "-O1", "-fno-pic"], guest_flags].concat());
    command(on_the_library("g++", "own_linker.cpp"), &[&guest, how, turns])
}

const CATCHES: [&str; 2] = ["-DCATCHES", "-mcmodel=large"];

#[test]
fn a_throw_passes_described_code_or_is_caught_there_under_each_unwinder() {
    for unwinder in and_condas(["", LIBUNWIND], [NEW_LIBGCC]) {
        let printed = |flags, how| {
            let run = check_with(&["--deny-warnings"], own_linker(flags, how, "0").env("LD_PRELOAD", unwinder));
            run.assert_clean();
            assert_eq!((run.counts(), run.unwind_counts()), ((2, 2), (2, 2)), "{how} {unwinder}");
            run.stdout
        };
        for (how, place) in WAYS.into_iter().zip(["guest.cpp:13", "guest.cpp:13", "made_up.toy:99"]) {
            assert_eq!(printed(&[], how), format!("guest in loaded at {place}\nmain caught 41\n").repeat(2));
        }
        for how in ["object", "functions"] {
            assert_eq!(printed(&CATCHES, how).matches("guest caught 42").count(), 2, "{how} {unwinder}");
        }
    }
}

#[test]
fn rules_that_name_another_files_symbol_must_be_loaded() {
    assert!(stdout(&mut own_linker(&CATCHES, "unloaded", "0")).contains("load and relocate its .eh_frame too"));
}

#[test]
fn debuggers_get_past_its_frames() {
    for how in WAYS {
        let (program, place) =
            (own_linker(&[], how, "0"), if how == "functions" { "made_up.toy:99" } else { "guest.cpp:13" });
        for debugger in gdbs() {
            let printed = gdb_at(debugger, "break host\nrun\ncontinue\nbacktrace", &program);
            assert_in_order(&printed, &["#1 ", " in guest (", place, "#2 ", " in main ("]);
        }
        assert_in_order(
            &lldb(&["b host", "run", "bt"], &program),
            &["(lldb) bt", "`guest", place, "frame #2", "`main"],
        );
    }
}

#[test]
fn perf_has_its_name_and_its_callers() {
    for how in WAYS {
        let (mut program, folder) = (own_linker(&[], how, "300000000"), tempfile::tempdir().unwrap());
        program.env("JITDUMPDIR", folder.path());
        check_with(&["--deny-warnings", "--require=gdb=99,unwind=99,perf=99"], &program).assert_clean();
        let recording = Recording::of(&program, &["--call-graph=dwarf,2048", "--freq=300"]);
        assert!(recording.inject());
        let script = recording.script("ip,sym");
        let in_guest = Vec::from_iter(script.split("\n\n").filter(|stack| stack.contains(" guest\n")));
        assert!(!in_guest.is_empty() && in_guest.iter().all(|stack| stack.contains(" main\n")), "{script}");
    }
}

#[test]
fn a_signal_handler_may_interrupt_a_change_and_a_fork_may_interrupt_the_handler() {
    let printed = stdout(&mut command("timeout", &[DEADLINE_SECONDS, &on_the_library("gcc", "interrupted.c")]));
    assert_eq!(printed, "0 unprepared, 0 unnamed, 0 failures\n");
}
