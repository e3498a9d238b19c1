//! `--list`, with a harness that jitsan does not know.

use std::process::Command;

use crate::support::*;
use crate::{Stressed, assert_finds_pair_among_200, order, run, with, within};

const ODD: &str = "$(touch ran); 'é' \"*\" {}";

/// It runs the tests that it is given. A name that starts with `$` pollutes too.
fn harness(fault: &str) -> Command {
    let script = "for test; do case $FAULT/$test/$dirty in \
                  */polluter/ | */\\$*/) dirty=1 ;; \
                  pair/victim/1 | needs/victim/) echo polluted; exit 3 ;; \
                  esac; done";
    with(command("sh", &["-c", script, "harness", "{}"]), &[("FAULT", fault)])
}

fn listing(list: &str, tests: &Command) -> Stressed {
    run(&["stress", "--seed=1", "--rounds=2", "--list", list], tests)
}

#[test]
fn one_polluter_among_200_tests() {
    let list = "echo polluter; seq 198; echo noise >&2; echo victim";
    assert_finds_pair_among_200(&["--list", list], &harness("pair"), ["polluter", "victim"]);
    listing(list, &harness("")).assert_clean(2);
}

#[test]
fn names_never_meet_a_shell_and_may_be_saved_by_any_editor() {
    let folder = tempfile::tempdir().unwrap();
    let tests = within(&folder, harness("pair"));
    for names in ways_to_save(&format!("victim \n\nplain\nplain\n\t{ODD}")) {
        std::fs::write(folder.path().join("names"), names).unwrap();
        let run = listing("cat names", &tests);
        run.assert_pinned(&[ODD, "victim"], &tests);
        assert!(run.stderr.contains("(3 of 3 ran,") && !folder.path().join("ran").exists(), "{}", run.stderr);
    }
}

#[test]
fn the_test_that_another_needs_is_found() {
    let run = listing("echo polluter; seq 20; echo victim", &harness("needs"));
    assert_eq!((order(run.only_failure()), &run.only_failure()["needs"]), (vec!["victim"], &["polluter"].into()));
}

#[test]
fn wrong_use_is_refused() {
    for (list, says) in [
        ("echo a; echo why >&2; false", "the command of --list failed:\nwhy"),
        ("true", "no test ran"),
        (r"printf 'a\0b'", "other than UTF-8 text"),
        ("seq 1000000", "more than 2 MiB"),
    ] {
        listing(list, &harness("")).assert_refused(says);
    }
    for arguments in [&["--filter={}"][..], &["{}", "{}"]] {
        listing("echo a", &command("true", arguments)).assert_refused("must be just {}");
    }
}
