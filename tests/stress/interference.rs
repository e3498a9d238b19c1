//! Rounds that run at once and share something.

use std::fs;

use crate::support::*;
use crate::{Stressed, folder_with, order, stress, with, within};

const TOOK_TURNS: &str = "only while other rounds ran, so the rest ran one at a time";

fn stress_sharing(shared: &str, fault: &str) -> Stressed {
    let folder = folder_with(&[("suite.py", &fs::read_to_string(subject("sharing_suite.py")).unwrap())]);
    let tests = command(python_tool("python"), &["-m", "unittest", "suite"]);
    stress("--rounds 4 --jobs 2", &within(&folder, with(tests, &[("SHARED", shared), ("FAULT", fault)])))
}

#[test]
fn tests_that_share_a_file_a_socket_or_a_lock_with_another_round_are_not_blamed() {
    for shared in ["file", "socket", "lock"] {
        let run = stress_sharing(shared, "");
        run.assert_clean(4);
        assert!(run.stderr.contains(TOOK_TURNS) && run.stderr.contains("(3 of 3 ran,"), "{}", run.stderr);
    }
}

#[test]
fn a_real_failure_among_them_is_still_found() {
    let run = stress_sharing("file", "pair");
    assert_eq!(order(run.only_failure()), ["suite.Sharing.test_a", "suite.Sharing.test_victim"]);
}

#[test]
fn a_failure_that_never_comes_again_is_not_put_down_to_other_rounds() {
    let run = stress_sharing("", "once");
    let failure = run.only_failure();
    assert!(failure["test"] == "suite.Sharing.test_victim" && failure["reproduced"] == 0, "{}", run.stderr);
    assert!(run.stderr.contains("--jobs 1 rules out") && !run.stderr.contains(TOOK_TURNS), "{}", run.stderr);
}

#[test]
fn a_program_that_will_not_start_beside_itself_is_run_in_turn() {
    // The first to get the lock keeps it until the other has given up.
    let script = r#"case $* in *list_tests*) exec "$0" "$@" ;; esac
        exec 9>>lock
        flock --nonblock 9 || { touch gave-up; exit 1; }
        until [ -e gave-up ]; do sleep 0.01; done
        sleep 0.1
        exec "$0" "$@""#;
    let folder = folder_with(&[("wrapper", &format!("#!/bin/sh\n{}", script.replace("$0", &crate::gtest::program())))]);
    stdout(command("chmod", &["+x", "wrapper"]).current_dir(&folder));
    let run = stress("--rounds 4 --jobs 2 --harness gtest", &within(&folder, command("./wrapper", &[])));
    run.assert_clean(4);
    assert!(run.stderr.contains(TOOK_TURNS), "{}", run.stderr);
}
