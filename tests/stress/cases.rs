//! doctest and both versions of Catch2, which one suite serves.

use std::process::Command;

use crate::support::*;
use crate::{assert_finds_pair_among_200, order, run, stress, with};

pub const PAIR: [&str; 2] = ["polluter", "the victim"];
pub const ODD: &str = r#"-~odd, [name] "with" a * and a \ <é>"#;
pub const CATCH_3: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/catch2-3.5.4");

pub fn doctest() -> String {
    build("g++", "cases_suite.cpp", &[])
}

pub fn catch_3() -> String {
    build(
        "g++",
        "cases_suite.cpp",
        &["-DCATCH=3", &format!("-I{CATCH_3}/include"), &format!("{CATCH_3}/lib/libCatch2.a")],
    )
}

/// Debian 12 has version 2, and Debian 13 version 3.
fn catch_versions() -> Vec<String> {
    let is_2 = std::fs::exists("/usr/include/catch2/catch.hpp").unwrap();
    let debians = build("g++", "cases_suite.cpp", if is_2 { &["-DCATCH=2"] } else { &["-DCATCH=3", "-lCatch2"] });
    [debians].into_iter().chain(has_conda().then(catch_3)).collect()
}

fn all() -> impl Iterator<Item = String> {
    [doctest()].into_iter().chain(catch_versions())
}

fn suite(program: &str, fault: &str, arguments: &[&str]) -> Command {
    with(command(program, arguments), &[("FAULT", fault)])
}

#[test]
fn one_polluter_among_200_tests() {
    all().for_each(|program| assert_finds_pair_among_200(&[], &suite(&program, "pair", &[]), PAIR));
}

#[test]
fn a_name_may_have_any_letter_that_a_filter_minds() {
    for program in all() {
        let tests = suite(&program, "odd", &[]);
        let run = stress("--rounds 8", &tests);
        run.assert_pinned(&[ODD, PAIR[1]], &tests);
        assert!(run.only_failure()["output"].as_str().unwrap().contains("polluted"), "{}", run.stderr);
    }
}

#[test]
fn a_sound_suite_is_clean_whatever_it_prints() {
    all().for_each(|program| stress("--rounds 3", &suite(&program, "noisy", &[])).assert_clean(3));
}

#[test]
fn a_crash_is_one_failure_though_the_harness_handles_the_signal() {
    for program in all() {
        for (fault, how) in [("crash", "was killed by signal 6 (SIGABRT)"), ("exit", "ended the process with status 0")]
        {
            let run = stress("--rounds 8", &suite(&program, fault, &[]));
            assert_eq!(order(run.only_failure()), PAIR, "{}", run.stderr);
            assert!(run.stderr.contains(&format!("the victim {how} after polluter")), "{}", run.stderr);
        }
    }
}

#[test]
fn doctests_filters_are_respected() {
    let count = |arguments: &[&str]| {
        let run = stress("--rounds 4", &suite(&doctest(), "pair", arguments));
        run.assert_clean(4);
        run.json["suites"][0]["tests"].as_array().unwrap().len()
    };
    assert_eq!([count(&["-tce=pol*", "--quiet"]), count(&["--first=2", "--dt-last=9", "-r=junit"])], [199, 8]);
    let tests = suite(&doctest(), "pair", &["--test-case=*t*", "--order-by=name", "-sc=second"]);
    stress("--rounds 8", &tests).assert_pinned(&PAIR, &tests);
    stress("", &suite(&doctest(), "", &["-tc=absent"])).assert_refused("no test ran");
}

#[test]
fn catch2s_filters_and_a_programs_own_options_are_respected() {
    for program in catch_versions() {
        stress("--rounds 4", &suite(&program, "pair", &["~polluter", "~[.]", "-r", "junit"])).assert_clean(4);
        assert_eq!(order(stress("--rounds 1", &suite(&program, "", &["[.]"])).only_failure()), ["hidden"]);
        stress("", &suite(&program, "", &["absent"])).assert_refused("no test ran");

        let tests =
            suite(&program, "pair", &["--optimisation-level-of-the-backend", "2", "*t*", "--order", "lex", "-b"]);
        stress("--rounds 8", &tests).assert_pinned(&PAIR, &tests);
    }
}

#[test]
#[ignore = "`scripts/test wide conda` runs it"]
fn a_shard_of_catch2_is_stressed_by_itself() {
    let tests = suite(&catch_3(), "pair", &["--shard-count", "4", "--shard-index", "0"]);
    let run = stress("--rounds 8", &tests);
    run.assert_pinned(&PAIR, &tests);
    assert!(run.stderr.contains("(50 of 50 ran,"), "{}", run.stderr);
}

#[test]
fn a_leaked_entry_names_both_tests() {
    let jit = build_c("one_address.c", &["-shared", "-fPIC"]);
    all().for_each(|it| stress("--rounds 8", &with(suite(&it, "leak", &[]), &[("JIT", &jit)])).assert_leak(PAIR));
}

#[test]
fn the_test_that_another_needs_is_found() {
    for program in all() {
        let run = stress("--rounds 8", &suite(&program, "needs", &[]));
        assert_eq!(run.only_failure()["needs"], serde_json::json!(["polluter"]), "{}", run.stderr);
    }
}

#[test]
fn a_program_that_keeps_its_own_order_does_not_pass() {
    stress("--rounds 1", &suite(&doctest(), "sorted", &[])).assert_refused("the tests were not shuffled");
}

#[test]
fn a_program_that_ignores_its_arguments_is_repeated_whole() {
    for program in all() {
        let run = stress("--rounds 2", &suite(&program, "deaf", &[]));
        run.assert_clean(2);
        assert!(run.stderr.contains("does not list its tests when asked, so it was repeated whole"), "{}", run.stderr);
    }
    stress("--harness doctest", &suite(&doctest(), "deaf", &[])).assert_refused("does not list its tests");
}

#[test]
fn replay_looks_for_a_seed_that_still_gives_the_order() {
    let tests = suite(&doctest(), "pair", &[]);
    let saved = stress("--rounds 8", &tests);
    // In a program with other tests, the recorded seed gives some other order.
    for seed in 1..=4 {
        let mut report = saved.json.clone();
        report["failures"][0]["settings"]["shuffle_seed"] = seed.into();
        std::fs::write(saved.file(), report.to_string()).unwrap();
        assert_eq!(order(run(&["replay", &saved.file()], &tests).only_failure()), PAIR);
    }
    run(&["replay", &saved.file()], &suite(&doctest(), "sorted", &[])).assert_clean(1);
    let mut reversed = saved.json.clone();
    reversed["failures"][0]["order"].as_array_mut().unwrap().reverse();
    // That another order can be run, and passes, does not make a pass of the whole.
    reversed["failures"].as_array_mut().unwrap().push(saved.json["failures"][0].clone());
    std::fs::write(saved.file(), reversed.to_string()).unwrap();
    run(&["replay", &saved.file()], &suite(&doctest(), "sorted", &[]))
        .assert_refused("no seed gives the recorded order");
}
