//! Commands with no harness, and wrong use.

use crate::support::*;
use crate::{assert_all_dead, order, run, stress};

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
fn a_command_that_is_repeated_whole_gets_its_bands_from_its_stacks() {
    let run =
        stress("--rounds 1 --harness command", &crate::with(command(libtest_suite(), &[]), &[("FAULT", "stale")]));
    assert!(run.only_failure()["timeline"]["tests"].to_string().contains("victim_été"), "{}", run.json);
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

#[test]
fn a_run_that_cannot_go_on_is_no_success_in_any_output() {
    let folder = tempfile::tempdir().unwrap();
    stdout(command("cp", &["/bin/rm", "once"]).current_dir(&folder));
    let broken = stress("--jobs 1 --junit out.xml", command("./once", &["once"]).current_dir(&folder));
    assert_eq!((broken.status, &broken.json["rounds"]), (125, &1.into()), "{}", broken.stderr);
    assert!(std::fs::read_to_string(folder.path().join("out.xml")).unwrap().contains("<error"));
    let sound = stress("--rounds 1", &command("true", &[]));
    let merged = run(&["report", &sound.file(), &broken.file()], &command("", &[]));
    assert!(merged.status == 125 && merged.stderr.contains("stopped early: cannot run ./once"), "{}", merged.stderr);
}

#[test]
fn a_missing_shard_is_a_warning() {
    let shard = stress("--rounds 2 --shard 1/2 --deny-warnings", &command("true", &[]));
    let report = |words: &[&str]| run(&[words, &[&shard.file()]].concat(), &command("", &[])).status;
    assert_eq!([shard.status, report(&["report"]), report(&["report", "--deny-warnings"])], [0, 0, 66]);
}

#[test]
fn a_command_that_fails_only_under_ptrace_is_not_blamed() {
    let children = tempfile::NamedTempFile::new().unwrap();
    let script = "sleep 999 & echo $! >> $0; grep -q TracerPid:.0 /proc/self/status";
    let run = stress("--rounds 2 --jobs 1", command("sh", &["-c", script]).arg(children.path()));
    assert_all_dead(children.path());
    assert!(run.status == 125 && run.stderr.contains("fails under ptrace and passes without"), "{}", run.stderr);
}

/// Takes a lock, and leaves it with a child whose many pages make it slow to die.
const LEAVE_A_LOCK: &str = r#"exec 9>>"$0" && flock --nonblock 9 && python3 -c "import mmap, os, signal
ready, tell = os.pipe()
if os.fork() == 0:
    pages = mmap.mmap(-1, 512 << 20, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    os.write(tell, b'.')
    signal.pause()
os.read(ready, 1)""#;

#[test]
fn what_a_run_leaves_behind_is_gone_before_the_next() {
    let lock = tempfile::NamedTempFile::new().unwrap();
    stress("--rounds 3 --jobs 1", command("sh", &["-c", LEAVE_A_LOCK]).arg(lock.path())).assert_clean(3);
    lock.as_file().try_lock().unwrap();
}

#[test]
fn what_a_run_without_ptrace_leaves_behind_is_gone_too() {
    let lock = tempfile::NamedTempFile::new().unwrap();
    let script = format!("grep -q TracerPid:.0 /proc/self/status && {LEAVE_A_LOCK}");
    let run = stress("--rounds 1 --jobs 1", command("sh", &["-c", &script]).arg(lock.path()));
    lock.as_file().try_lock().unwrap();
    assert!(run.status == 125 && run.stderr.contains("fails under ptrace and passes without"), "{}", run.stderr);
}

#[test]
fn replay_keeps_the_suppressions() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("known"), "code-overlap:main\n").unwrap();
    let mut tests = command("sh", &["-c", "$0 overlap && test -e mended", &build_c("faults.c", &[])]);
    let saved = stress("--rounds 1 --suppressions known", tests.current_dir(&folder));
    assert_eq!(saved.only_failure()["kind"], "failed");
    std::fs::write(folder.path().join("mended"), "").unwrap();
    let replayed = run(&["replay", &saved.file()], &tests);
    assert_eq!((replayed.status, &replayed.json["suppressed"]), (0, &5.into()), "{}", replayed.stderr);
}

#[test]
fn nohup_is_respected() {
    let hang_up = "kill -HUP $(cut -d ' ' -f 4 /proc/$PPID/stat)";
    let status = |disposition: &str| {
        output(&mut command("env", &[disposition, JITSAN, "stress", "--rounds=3", "-j1", "sh", "-c", hang_up])).status
    };
    assert_eq!(["--ignore-signal=HUP", "--default-signal=HUP"].map(|it| status(it).code()), [Some(0), Some(130)]);
}
