//! GoogleTest, and through it what all harnesses share.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::*;
use crate::{assert_all_dead, order, run, stress, with};

pub const POLLUTER: &str = "Small/Sizes.Fit/2";
pub const VICTIM: &str = "Cache.Victim";

pub fn program() -> String {
    build("g++", "gtest_suite.cpp", &["-lgtest", "-pthread"])
}

fn suite(fault: &str, arguments: &[&str]) -> Command {
    with(command(program(), arguments), &[("FAULT", fault)])
}

#[test]
fn one_polluter_among_forty_tests() {
    let tests = suite("pair", &["--gtest_brief=1", "--gtest_color=yes"]);
    let run = stress("--rounds 8", &tests);
    run.assert_pinned(&[POLLUTER, VICTIM], &tests);
    assert_eq!(run.json["suites"][0]["tests"].as_array().unwrap().len(), 40);
    assert!(run.stderr.contains("Cache.Victim failed after Small/Sizes.Fit/2") && !run.stderr.contains('\x1b'));
}

#[test]
fn two_polluters_shrink_to_three_tests() {
    assert_eq!(
        order(stress("--rounds 8", &suite("two", &[])).only_failure()),
        ["AbortDeathTest.Dies", POLLUTER, VICTIM]
    );
}

#[test]
fn a_sound_suite_is_clean_and_filters_are_respected() {
    let run = stress("--rounds 6", &suite("", &[]));
    run.assert_clean(6);
    assert!(run.stderr.contains("in 6 rounds of 40 tests (39 of 40 ran,"), "{}", run.stderr);
    assert!(run.stderr.contains("no JIT was seen") && run.stderr.contains("never reached: Cache.Skipped"));
    stress("--rounds 6", &suite("pair", &["--gtest_filter=-*Sizes*"])).assert_clean(6);
    for filter in ["--gtest_filter=Absent", "--gtest_filter=*Skipped"] {
        let run = stress("", &suite("", &[filter]));
        assert!(run.status == 125 && run.stderr.contains("no test ran"), "{}", run.stderr);
    }
}

#[test]
fn every_way_of_failing_is_shrunk() {
    for (fault, says) in [
        ("crash", "Cache.Victim was killed by signal 6 (SIGABRT) after"),
        ("exit", "Cache.Victim ended the process with status 0 after"),
        ("at-exit", "the process was killed by signal 6 (SIGABRT) after"),
    ] {
        let run = stress("--rounds 8", &suite(fault, &[]));
        assert!(order(run.only_failure()) == [POLLUTER, VICTIM] && run.stderr.contains(says), "{}", run.stderr);
    }
}

#[test]
fn a_failure_that_comes_half_the_time_is_shrunk() {
    let run = stress("--rounds 100", &suite("flaky", &[]));
    assert_eq!(order(run.only_failure()), [POLLUTER, VICTIM], "{}", run.stderr);
}

#[test]
fn a_test_that_fails_alone_is_called_that() {
    let run = stress("--rounds 4", &suite("alone", &[]));
    assert_eq!((order(run.only_failure()), &run.only_failure()["rounds_failed"]), (vec![VICTIM], &4.into()));
    assert!(run.stderr.contains("fails alone") && run.stderr.contains("always"), "{}", run.stderr);
}

#[test]
fn the_victims_of_one_polluter_are_one_failure() {
    let run = stress("--rounds 8", &suite("two-victims", &[]));
    let failure = run.only_failure();
    assert_eq!([order(failure)[0], order(&failure["also"][0])[0]], [POLLUTER; 2]);
}

#[test]
fn the_budget_bounds_shrinking() {
    let run = stress("--rounds 8 --shrink-budget 1", &suite("two", &[]));
    assert!(order(run.only_failure()).len() > 3 && run.stderr.contains("a smaller order may exist"), "{}", run.stderr);
}

#[test]
fn a_hung_test_is_ended_with_its_children_and_then_left_out() {
    let children = tempfile::NamedTempFile::new().unwrap();
    let tests = with(suite("hang-alone", &[]), &[("CHILDREN", children.path().to_str().unwrap())]);
    let attempt = |limit| stress(&format!("--rounds 6 --jobs 1 --timeout {limit}"), &tests);
    // On a busy machine, an innocent test may reach the time limit too.
    let was_only_slow = |it: &Value| it["kind"] == "timed_out" && it["test"] != VICTIM && it["reproduced"] == 0;
    let run = patiently(attempt, |run| !run.json["failures"].as_array().unwrap().iter().any(was_only_slow));
    let failure = run.only_failure();
    assert_eq!(
        (order(failure), &failure["kind"], &failure["rounds_failed"]),
        (vec![VICTIM], &"timed_out".into(), &1.into())
    );
    assert_all_dead(children.path());
}

#[test]
fn a_test_that_fails_only_under_ptrace_is_left_out_with_a_note() {
    let run = stress("--rounds 3", &suite("untraceable", &[]));
    run.assert_clean(3);
    assert!(run.stderr.contains(&format!("{VICTIM} fails under ptrace and passes without")), "{}", run.stderr);
}

#[test]
fn ctrl_c_reports_the_best_so_far() {
    // On a busy machine, an innocent test may reach the time limit before the one that hangs.
    let victim_hung = format!("rerunning for test {VICTIM}");
    for (fault, limit, last_words, status) in
        [("hang", "2", &*victim_hung, 66), ("hang-alone", DEADLINE_SECONDS, "stressing", 130)]
    {
        let children = tempfile::NamedTempFile::new().unwrap();
        let tests = with(suite(fault, &[]), &[("CHILDREN", children.path().to_str().unwrap())]);
        let mut jitsan = command(JITSAN, &["stress", "--seed=1", "--timeout", limit, "--"]);
        same_environment(&mut jitsan, &tests).arg(tests.get_program());
        let mut jitsan = jitsan.stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(jitsan.stderr.take().unwrap());
        assert!(stderr.by_ref().lines().any(|line| line.unwrap().contains(last_words)));
        wait_until(|| fs::metadata(&children).unwrap().len() > 0);
        stdout(&mut command("sh", &["-c", &format!("kill -INT {}", jitsan.id())]));
        let report = std::io::read_to_string(stderr).unwrap();
        assert!(report.contains("best result so far") && report.contains(VICTIM) >= (status == 66), "{report}");
        assert_eq!(jitsan.wait().unwrap().code(), Some(status));
        assert_all_dead(children.path());
    }
}

#[test]
fn a_terminal_gets_a_bar_and_colour() {
    let tests = suite("alone", &[]);
    let on_terminal = |settings: &[(&str, &str)]| {
        let mut python =
            command("python3", &["-c", "import pty, sys; pty.spawn(sys.argv[1:])", JITSAN, "stress", "--"]);
        same_environment(&mut python, &tests).arg(tests.get_program()).env("TERM", "xterm").env_remove("NO_COLOR");
        stdout(&mut with(python, settings))
    };
    let screen = on_terminal(&[]);
    assert!(
        screen.contains("/20 rounds") && !screen.contains("round 0 failed") && screen.contains("\x1b[31m"),
        "{screen}"
    );
    assert!(!on_terminal(&[("NO_COLOR", "1")]).contains("\x1b[31m"));
    assert!(stress("--rounds 1", &tests).stderr.contains("jitsan: round 0 failed\n"));
}

#[test]
fn shards_split_a_seeds_rounds_and_merge_again() {
    let tests = suite("pair", &[]);
    let whole = stress("--rounds 10", &tests);
    let shards = [1, 2, 3].map(|number| stress(&format!("--rounds 10 --shard {number}/3"), &tests));
    assert_eq!(shards.each_ref().map(|shard| shard.json["rounds"].as_u64()), [4, 3, 3].map(Some));
    let merged = run(&["report", &shards[0].file(), &shards[1].file(), &shards[2].file()], &tests);
    for field in ["order", "rounds_failed"] {
        assert_eq!(merged.only_failure()[field], whole.only_failure()[field]);
    }
    assert!(merged.json["rounds"] == 10 && !merged.stderr.contains("shards"));
    assert!(run(&["report", &shards[0].file()], &tests).stderr.contains("covers 1 of 3 shards"));
    assert_eq!(run(&["replay", &merged.file()], &tests).status, 66);
}

#[test]
fn replay_says_when_the_suite_has_changed_or_is_mended() {
    let saved = stress("--rounds 8", &suite("pair", &[]));
    let grown = run(&["replay", &saved.file()], &with(suite("pair", &[]), &[("SIZE", "43")]));
    assert!(
        grown.status == 66
            && grown.stderr.contains("has changed since the report was made: gtest_suite has 3 tests more")
    );
    let mended = run(&["replay", &saved.file()], &suite("", &[]));
    assert!(mended.status == 0 && mended.stderr.contains("reproduced 0 of 5"), "{}", mended.stderr);
    let other = run(&["replay", &saved.file()], &suite("at-exit", &[]));
    assert!(other.only_failure()["minimal"] == false, "{}", other.stderr);
    assert!(other.stderr.contains("reproduced 0 of 5: Cache.Victim failed") && other.stderr.contains("in another way"));
    let gone = run(&["replay", &saved.file()], &with(suite("pair", &[]), &[("GTEST_FILTER", "-*Victim")]));
    assert!(gone.status == 125 && gone.stderr.contains("Cache.Victim is gone"), "{}", gone.stderr);
}

#[test]
fn ten_thousand_long_names_fit() {
    let tests = with(suite("pair", &[]), &[("SIZE", "10000"), ("STEM", &"a [b]: 'c\"-".repeat(25))]);
    assert_eq!(order(stress("--rounds 3", &tests).only_failure()), [POLLUTER, VICTIM]);
}

#[test]
fn a_test_that_forgets_to_unregister_on_real_llvm_is_named() {
    let program = gtest_on_llvm();
    let run = stress("--rounds 6", &command(&program, &[]));
    let failure = run.only_failure();
    let ["Backend.Forgets", other] = order(failure)[..] else { panic!("{}", run.stderr) };
    let story = format!("test Backend.Forgets left this entry; test {other} ran into it");
    assert!(run.stderr.contains(&story) && failure["findings"][0]["events"][0]["test"] == "Backend.Forgets");
    assert!(run.stderr.contains("warning[test-leak]: test Backend.Forgets left forgotten"), "{}", run.stderr);

    let alone = stress("--rounds 1", &command(&program, &["--gtest_filter=*Forgets"]));
    assert!(alone.status == 0 && alone.stderr.contains("warning[test-leak]: test Backend.Forgets"), "{}", alone.stderr);
    let sound = stress("--rounds 4", &with(command(&program, &[]), &[("FIXED", "1")]));
    sound.assert_clean(4);
    assert_eq!(sound.json["registered"], 160);

    let suppressions = run.folder.path().join("known");
    fs::write(&suppressions, "*:Backend_Forgets_Test\n").unwrap();
    stress(&format!("--rounds 2 --suppressions {}", suppressions.display()), &command(&program, &[])).assert_clean(2);
}

#[test]
fn an_exit_between_tests_is_a_failure_and_lost_output_is_none() {
    assert_eq!(order(stress("--rounds 8", &suite("set-up", &[])).only_failure()), [POLLUTER, "Types/1.AreSmall"]);
    let run = stress("--rounds 2", &suite("redirect", &[]));
    run.assert_clean(2);
    assert!(run.stderr.contains("(39 of 40 ran,"), "{}", run.stderr);
}

#[test]
fn a_test_may_open_its_output_by_name_and_fill_it() {
    stress("--rounds 4", &suite("reopen", &[])).assert_clean(4);
}

#[test]
fn a_failing_test_does_not_hide_a_suite_that_cannot_be_set_up() {
    let run = stress("--rounds 8", &suite("set-up-and-alone", &[]));
    let mut orders: Vec<_> = run.json["failures"].as_array().unwrap().iter().map(order).collect();
    orders.sort();
    assert_eq!(orders, [vec![VICTIM], vec![POLLUTER, "Types/1.AreSmall"]], "{}", run.stderr);
}

#[test]
fn a_table_that_one_test_leaves_and_another_meets_names_both() {
    let tests = |filter| command(build("g++", "gtest_frames.cpp", &["-lgtest_main", "-lgtest", "-pthread"]), &[filter]);
    let run = stress("--rounds 8", &tests("--gtest_filter=*"));
    assert_eq!(order(run.only_failure()), ["Backend.Forgets", "Parser.Throws"], "{}", run.stderr);
    assert!(
        run.stderr.contains("test Backend.Forgets left this table; test Parser.Throws ran into it"),
        "{}",
        run.stderr
    );
    let status =
        |required: &str| stress(&format!("--rounds 1 --require {required}"), &tests("--gtest_filter=Backend.*")).status;
    assert_eq!([status("unwind"), status("unwind,perf")], [0, 67]);
}

#[test]
fn a_childs_output_and_end_are_not_taken_for_its_parents() {
    for nested in ["other", "same", "dying"] {
        let suite = |fault| with(suite(fault, &[]), &[("NESTED", nested)]);
        stress("--rounds 3", &suite("")).assert_clean(3);
        for (fault, how) in [("exit", "ended the process with status 0"), ("crash", "was killed by signal 6 (SIGABRT)")]
        {
            let run = stress("--rounds 8", &suite(fault));
            assert_eq!(run.only_failure()["message"], format!("{VICTIM} {how}"), "{nested}: {}", run.stderr);
        }
    }
}

#[test]
fn a_program_that_prints_in_its_own_way_is_followed_by_its_report() {
    let run = stress("--rounds 8", &with(suite("pair", &[]), &[("PRINTER", "none")]));
    assert!(order(run.only_failure()) == [POLLUTER, VICTIM] && run.stderr.contains("polluted"), "{}", run.stderr);
}

#[test]
fn a_program_that_does_not_run_what_it_is_asked_to_does_not_pass() {
    stress("", &suite("unshuffled", &[])).assert_refused("the tests were not shuffled");
    let run = stress("", &suite("filters", &[]));
    run.assert_refused("1 of 40 tests never started: Cache.Victim");
    assert!(run.stderr.contains("no verdict and 0 warnings in 0 rounds of 40 tests (38 of 40 ran,"), "{}", run.stderr);
}

#[test]
fn a_shard_of_googletests_own_is_a_filter() {
    let shard = |index| with(suite("pair", &[]), &[("GTEST_TOTAL_SHARDS", "3"), ("GTEST_SHARD_INDEX", index)]);
    let (mut guilty_shards, mut tests) = (0, 0);
    for index in ["0", "1", "2"] {
        let (run, printed) = (stress("--rounds 8", &shard(index)), text(&output(&mut shard(index)).stdout));
        let own: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("[ RUN      ] ")).collect();
        assert_eq!(run.json["suites"][0]["tests"], serde_json::json!(own));
        tests += own.len();
        if own.contains(&POLLUTER) && own.contains(&VICTIM) {
            guilty_shards += 1;
            run.assert_pinned(&[POLLUTER, VICTIM], &shard(index));
        } else {
            run.assert_clean(8);
        }
    }
    assert_eq!((guilty_shards, tests), (1, 40));
    stress("", &shard("3")).assert_refused("Invalid environment variables");
}

#[test]
fn the_test_that_another_needs_is_found() {
    let run = stress("--rounds 8", &suite("needs", &[]));
    assert_eq!(run.only_failure()["needs"], serde_json::json!([POLLUTER]), "{}", run.stderr);
}

#[test]
fn a_round_that_an_untraceable_test_has_cut_short_is_run_again() {
    let run = stress("--rounds 1", &suite("untraceable", &["--gtest_fail_fast"]));
    run.assert_clean(1);
    assert!(run.stderr.contains("(38 of 40 ran,"), "{}", run.stderr);
}
