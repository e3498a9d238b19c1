//! Commands with no harness, and wrong use.

use crate::support::*;
use crate::{order, run, stress};

#[test]
fn any_other_command_is_repeated_whole_under_the_detector() {
    let faults = build_c("faults.c", &[]);
    let sound = stress("--rounds 3", &command(&faults, &["overlap", "fixed"]));
    sound.assert_clean(3);
    assert!(sound.stderr.contains("repeated whole"));

    let faulty = stress("--rounds 3", &command(&faults, &["overlap"]));
    let failure = faulty.only_failure();
    assert!(
        order(failure).is_empty() && failure["findings"][0]["rule"] == "code-overlap" && failure["reproduced"] == 5
    );
    assert_eq!(run(&["replay", &faulty.file()], &command("", &[])).status, 66);
    assert!(stress("--rounds 1", &command("sh", &["-c", "echo why; exit 3"])).stderr.contains("exited with status 3"));
}

#[test]
fn rounds_vary_the_allocator() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let script = format!("echo \"$GLIBC_TUNABLES\" >> {}", log.path().display());
    stress("--rounds 4", &command("sh", &["-c", &script])).assert_clean(4);
    let log = std::fs::read_to_string(log).unwrap();
    assert_eq!(log.lines().collect::<std::collections::HashSet<_>>().len(), 4);
}

#[test]
fn a_duration_takes_the_place_of_rounds() {
    let run = stress("--duration 0.001 --jobs 1", &command("sleep", &["0.01"]));
    run.assert_clean(1);
}

#[test]
fn wrong_use_is_refused() {
    for (options, program, says) in [
        ("--shard 3/2", "true", "K from 1 to N"),
        ("--rounds 0", "true", "--rounds"),
        ("--rounds 1 --shard 2/2", "true", "no test ran"),
        ("--harness gtest", "true", "no test ran"),
        ("--junit /absent/out.xml", "true", "cannot write /absent/out.xml"),
        ("", "absent-program", "cannot run absent-program"),
    ] {
        let run = stress(options, &command(program, &[]));
        assert!(run.status == 125 && run.stderr.contains(says), "{options}: {}", run.stderr);
    }
}
