//! A thread that is cut short halfway through a change is not at fault, and hides no fault.

use crate::support::*;

const ENDINGS: [&str; 5] = ["exit", "abort", "crash", "handler", "exec"];

/// How often each correct program runs. `JITSAN_ENDING_RUNS=200` gives the figures in docs/evidence.md.
fn runs() -> usize {
    std::env::var("JITSAN_ENDING_RUNS").map_or(3, |runs| runs.parse().unwrap())
}

fn cut_short(options: &[&str], arguments: &[&str]) -> Checked {
    check_with(options, &command(build_c("cut_short.c", &[]), arguments))
}

#[track_caller]
fn assert_no_finding(run: &Checked) {
    assert!(run.findings().is_empty() && run.json["exit_code"] != 99, "{}", run.stderr);
}

#[test]
fn a_process_may_end_in_the_middle_of_a_batch() {
    for ending in ENDINGS.into_iter().cycle().take(ENDINGS.len() * runs()) {
        assert_no_finding(&cut_short(&[], &["during_batches", ending]));
    }
}

#[test]
fn a_change_that_is_cut_short_is_unchecked() {
    let strangers = ENDINGS.map(|ending| ["during_a_strangers_first_change", ending]);
    for arguments in strangers.iter().chain([&["handler_exits_mid_change", "exit"]]).cycle().take(6 * runs()) {
        let run = cut_short(&[], arguments);
        assert_no_finding(&run);
        run.blind_spot("out of step");
    }
}

#[test]
fn a_stack_that_cannot_be_unwound_shows_nothing() {
    let run =
        check(&build_c("cut_short.c", &["-fno-asynchronous-unwind-tables"]), &["during_a_strangers_first_change"]);
    assert_no_finding(&run);
    run.blind_spot("out of step");
}

#[test]
fn a_child_may_be_forked_in_the_middle_of_the_first_registration() {
    for options in [&[][..], &["--no-watchpoints"]].into_iter().cycle().take(2 * runs()) {
        let run = cut_short(options, &["fork_during_the_first_registration"]);
        run.assert_clean();
        assert!(run.unchecked().is_empty(), "{}", run.stderr);
    }
}

#[test]
fn stock_llvm_may_be_forked_from_or_interrupted() {
    let flags = llvm_config(22, &["--cflags", "--ldflags", "--libs"]);
    let program = build_c("llvm_cut_short.c", &Vec::from_iter(flags.split_whitespace()));
    for mode in ["fork", "signal"].into_iter().cycle().take(2 * runs()) {
        check(&program, &[mode]).assert_clean_but_for(&["cut-short", "torn-fork", "tables-at-fork", "fork-wait"]);
    }
}

#[test]
fn neither_other_threads_nor_the_way_of_ending_hide_a_fault() {
    for (scenario, rule) in [
        ("leaves_beside_an_idle_user", "missed-notify"),
        ("back_link_beside_a_busy_thread", "list-corrupt"),
        ("leaves_beside_a_busy_jit", "missed-notify"),
    ] {
        for ending in ENDINGS {
            let run = cut_short(&[], &[scenario, ending]);
            // The thread that has unlinked the entry is itself cut short, for all we know on its way to the hook.
            if scenario == "leaves_beside_an_idle_user" && ["abort", "crash", "handler"].contains(&ending) {
                run.blind_spot("out of step");
            } else {
                assert!(run.has(rule) && run.status == 66, "{scenario} {ending}: {}", run.stderr);
            }
        }
        let hang = |limit: u32| cut_short(&["--timeout", &(0.5 * f64::from(limit)).to_string()], &[scenario, "hang"]);
        let run = patiently(hang, |run| run.stdout == "hanging\n");
        assert!(run.has(rule) || !run.unchecked().is_empty(), "{scenario}: {}", run.stderr);
    }
}

#[test]
fn a_freed_entry_is_an_error_if_the_process_then_crashes() {
    assert_eq!(cut_short(&[], &["entry_freed", "exit"]).labels(), ["warning[stale-entry]"]);
    cut_short(&[], &["entry_freed", "crash"]).root_cause("stale-entry");
}

#[test]
fn an_exec_that_gives_no_last_look_is_unchecked() {
    cut_short(&[], &["entry_freed", "raw_exec"]).blind_spot("the last state");
}
