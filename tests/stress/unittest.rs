//! `python -m unittest`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;
use crate::{assert_finds_pair_among_200, folder_with, order, stress, with, within};

const PAIR: [&str; 2] = ["test_suite.Plain.test_polluter", "test_suite.WithFixture.test_victim"];

fn project() -> TempDir {
    folder_with(&[("my tests/test_suite.py", &fs::read_to_string(subject("unittest_suite.py")).unwrap())])
}

fn unittest(folder: &TempDir, fault: &str, arguments: &[&str]) -> Command {
    within(
        folder,
        with(command(python_tool("python"), &[&["-m", "unittest"], arguments].concat()), &[("FAULT", fault)]),
    )
}

fn discover(folder: &TempDir, fault: &str, options: &[&str]) -> Command {
    unittest(folder, fault, &[&["discover", "-s", "my tests"], options].concat())
}

#[test]
fn one_polluter_among_200_tests() {
    assert_finds_pair_among_200(&[], &discover(&project(), "pair", &["--failfast", "-b"]), PAIR);
}

#[test]
fn fixtures_run_once_and_filters_are_respected() {
    let project = project();
    let other =
        "import unittest\nclass Other(unittest.TestCase):\n    def test_a(self): pass\n    def test_b(self): pass";
    write_files(&project, &[("my tests/test_other.py", other)]);
    stress("--rounds 6", &discover(&project, "", &[])).assert_clean(6);
    let skipping = stress("--rounds 1", &discover(&project, "skips", &[]));
    assert!(skipping.status == 0 && skipping.stderr.contains("(200 of 202 ran,"), "{}", skipping.stderr);
    stress("--rounds 2", &discover(&project, "pair", &["-k", "WithFixture"])).assert_clean(2);
    stress("", &discover(&project, "", &["-k", "absent"])).assert_refused("no test ran");
    stress("", &unittest(&project, "", &["absent"])).assert_refused("No module named 'absent'");
}

#[test]
fn every_way_of_failing_is_shrunk() {
    let project = project();
    for (fault, says) in [
        ("set-up", "setUpClass (test_suite.WithFixture) failed after test_suite.Plain.test_polluter, test_suite.WithF"),
        ("exit", "test_victim ended the process with status 0 after test_suite.Plain.test_polluter"),
        ("succeeds", "test_expected_to_fail failed after test_suite.Plain.test_polluter"),
    ] {
        let run = stress("--rounds 2", &discover(&project, fault, &["-k", "*test_[pevf1]*"]));
        assert!(order(run.only_failure()).len() == 2 && run.stderr.contains(says), "{}", run.stderr);
    }
}

#[test]
fn a_leaked_entry_names_both_tests() {
    let jit = build_c("one_address.c", &["-shared", "-fPIC"]);
    let project = project();
    let run_tests = |options| stress("--rounds 2", &with(discover(&project, "leak", options), &[("JIT", &jit)]));
    let run = run_tests(&[]);
    run.assert_leak(PAIR);
    assert!(run.stderr.contains(&format!("warning[test-leak]: test {} left", PAIR[0])), "{}", run.stderr);
    let sound = run_tests(&["-k", "test_victim"]);
    sound.assert_clean(2);
    assert!(sound.json["registered"] == 2 && !sound.stderr.contains("test-leak"), "{}", sound.stderr);
}

#[test]
fn a_doctest_is_run_though_no_plain_command_can_name_it() {
    let tests = "import doctest, unittest
STATE = []
def pollute():
    '>>> STATE.append(1)'
class Tests(unittest.TestCase):
    def test_victim(self): assert not STATE
def load_tests(loader, tests, pattern):
    return unittest.TestSuite([tests, doctest.DocTestSuite()])";
    let run = stress("--rounds 2", &unittest(&folder_with(&[("test_a.py", tests)]), "", &["test_a.py"]));
    assert_eq!(order(run.only_failure()), ["test_a.pollute", "test_a.Tests.test_victim"]);
    assert!(run.only_failure()["command"].is_null() && run.stderr.contains("use jitsan replay"), "{}", run.stderr);
}

#[test]
fn a_part_of_numbas_own_suite_is_seen_and_clean() {
    let run = stress("--rounds 2", &unittest(&folder_with(&[]), "", &["numba.tests.test_return_values"]));
    run.assert_clean(2);
    assert!(run.json["registered"].as_u64() > Some(0), "{}", run.stderr);
}

#[test]
fn a_python_that_cannot_be_given_our_module_is_repeated_whole() {
    let project = project();
    let isolated = command(python_tool("python"), &["-Im", "unittest", "discover", "-s", "my tests"]);
    let run = stress("--rounds 1", &within(&project, isolated));
    assert!(run.status == 0 && run.stderr.contains("python ignores PYTHONPATH"), "{}", run.stderr);
}
