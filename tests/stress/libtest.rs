//! Rust's libtest, as a test binary and through cargo.

use std::fs;
use std::process::Command;

use crate::support::*;
use crate::{order, stress, with};

pub const PAIR: [&str; 2] = ["with_a_long_name::polluter", "with_a_long_name::victim_été"];

fn suite(fault: &str, arguments: &[&str]) -> Command {
    with(command(libtest_suite(), arguments), &[("FAULT", fault)])
}

#[test]
fn one_polluter_among_forty_tests() {
    let tests = suite("pair", &["--quiet"]);
    let run = stress("--rounds 9", &tests);
    run.assert_pinned(&PAIR, &tests);
    assert_eq!(run.json["suites"][0]["tests"].as_array().unwrap().len(), 40);
}

#[test]
fn a_sound_suite_is_clean_and_filters_are_respected() {
    stress("--rounds 6", &suite("", &[])).assert_clean(6);
    stress("--rounds 6", &suite("pair", &["long", "--skip", "polluter"])).assert_clean(6);
    assert_eq!(order(stress("--rounds 1", &suite("", &["--ignored"])).only_failure()), ["ignored"]);
    assert_eq!(stress("", &suite("", &["--exact", "long"])).status, 125);
}

#[test]
fn tests_that_fail_only_side_by_side_are_found_unless_threads_are_forbidden() {
    let run = stress("--rounds 9", &suite("together", &[]));
    let mut tests = order(run.only_failure());
    tests.sort();
    assert_eq!(tests, ["with_a_long_name::left", "with_a_long_name::right"]);
    stress("--rounds 3", &suite("together", &["--test-threads", "1"])).assert_clean(3);
    let mut wrapped = with(command("env", &["RUST_TEST_THREADS=1"]), &[("FAULT", "together")]);
    stress("--rounds 3", wrapped.arg(suite("", &[]).get_program())).assert_clean(3);
}

#[test]
fn an_event_on_a_thread_of_a_tests_own_is_that_tests_even_among_others() {
    for threads in ["--test-threads=1", "--test-threads=4"] {
        let run = stress("--rounds 12", &suite("stale", &[threads]));
        let events = &run.only_failure()["findings"][0]["events"];
        assert_eq!([&events[0]["test"], &events[1]["test"]], PAIR, "{}", run.stderr);
    }
}

#[test]
fn ten_thousand_long_names_fit() {
    let (folder, stem) = (tempfile::tempdir().unwrap(), "a".repeat(250));
    let tests: String = (0..10_000).map(|number| format!("#[test] fn {stem}{number}() {{}}\n")).collect();
    fs::write(folder.path().join("big.rs"), fs::read_to_string(subject("libtest_suite.rs")).unwrap() + &tests).unwrap();
    stdout(command("rustc", &["--test", "--edition=2024", "big.rs"]).current_dir(&folder));
    let run = crate::run(
        &["stress", "--seed=2", "--rounds=4"],
        &with(command(folder.path().join("big"), &[]), &[("FAULT", "pair")]),
    );
    assert_eq!(order(run.only_failure()), PAIR);
}

#[test]
fn tests_may_print_much_side_by_side() {
    stress("--rounds 3", &suite("noisy", &["--show-output", "--test-threads=4"])).assert_clean(3);
}

#[test]
fn the_variable_that_unlocks_the_shuffle_blames_no_test() {
    let runs_rustc = stress("--rounds 2", &suite("nightly", &[]));
    runs_rustc.assert_clean(2);
    assert!(!runs_rustc.stderr.contains("left out"), "{}", runs_rustc.stderr);
    let reads_it = stress("--rounds 2", &suite("variable", &[]));
    reads_it.assert_clean(2);
    assert!(reads_it.stderr.contains(&format!("{} fails with RUSTC_BOOTSTRAP", PAIR[1])), "{}", reads_it.stderr);
}

#[test]
fn a_benchmark_counts_as_a_test() {
    let source = "#![feature(test)] extern crate test; #[bench] fn a(_: &mut test::Bencher) {} #[test] fn b() {}";
    let folder = crate::folder_with(&[("benches.rs", source)]);
    stdout(command("rustc", &["--test", "benches.rs"]).env("RUSTC_BOOTSTRAP", "1").current_dir(&folder));
    let run = stress("--rounds 1", &command(folder.path().join("benches"), &[]));
    assert!(run.status == 0 && run.stderr.contains("(2 of 2 ran,"), "{}", run.stderr);
}
