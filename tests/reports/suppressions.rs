//! Suppressions, and LLVM's known faults.

use std::fs;

use crate::support::*;

fn suppressing(file: impl AsRef<[u8]>, program: &str, arguments: &[&str]) -> Checked {
    let path = tempfile::NamedTempFile::new().unwrap();
    fs::write(&path, file).unwrap();
    let options = ["--deny-warnings", AMPLE_RACE_BUDGET, "--suppressions", path.path().to_str().unwrap()];
    check_with(&options, &command(program, arguments))
}

#[test]
fn llvms_own_faults_are_named_and_the_advised_line_suppresses_them() {
    for (name, says) in [
        ("jitlink_stale", "never unregisters"),
        ("unlocked_notify", "after it has unlocked"),
        ("two_locks", "two mutexes"),
        ("remove_during_emit", "removed in that gap"),
    ] {
        for program in [22, 19].map(|version| build_on_llvm(name, version)) {
            let run = check_with(&[AMPLE_RACE_BUDGET], &command(&program, &[]));
            let known = run.findings()[0]["known"].as_str().unwrap_or_else(|| panic!("{}", run.stderr));
            assert!(known.contains(says) && run.stderr.contains(&format!("known fault in LLVM: {known}")));
            // The list that two_locks corrupts may end it, or give findings that have no stack to match.
            if name != "two_locks" {
                let advised = known.split('`').nth(1).unwrap();
                let run = suppressing(advised, &program, &[]);
                run.assert_clean();
                assert!(run.json["suppressed"].as_u64() > Some(0));
            }
        }
    }
    for name in ["missing_free", "late_free"] {
        assert!(!check(&build_on_llvm(name, 22), &[]).stderr.contains("known fault"));
    }
}

#[test]
fn functions_modules_and_files_match_and_unused_lines_are_counted() {
    let faults = build_c("faults.c", &[]);
    for line in ["code-overlap:^overlap$", "code-overlap:^faults$", "*:toy/fau*.c", " Code-Overlap : main # why"] {
        let run = suppressing(format!("list-race:*\n{line}\n"), &faults, &["overlap"]);
        run.assert_clean();
        assert!(run.stderr.contains("1 occurrence suppressed; 1 of 2 suppressions unused: line 1 (list-race:*)"));
    }
    for line in ["stale-entry:overlap", "code-overlap:^verlap", "# code-overlap:overlap"] {
        assert_eq!(suppressing(line, &faults, &["overlap"]).status, 66);
    }
}

#[test]
fn a_suppression_hides_only_the_stacks_that_it_matches() {
    // The vendor's code is also the next to come to the hook after the other's fault.
    let run = suppressing("*:^vendor$", &build_c("two_owners.c", &[]), &[]);
    let finding = run.root_cause("stale-entry");
    assert!(finding["count"] == 1 && finding["events"][0]["functions"][0] == "under" && run.json["suppressed"] == 1);
}

#[test]
fn the_file_may_come_from_any_editor() {
    let text = "\u{feff}# known\r\n\r\n  \t\r\ncode-overlap:overlap\r\n";
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &wide, b"# caf\xe9\rcode-overlap:overlap"] {
        suppressing(file, &build_c("faults.c", &[]), &["overlap"]).assert_clean();
    }
}

#[test]
fn a_bad_line_is_named_before_the_program_runs() {
    let folder = tempfile::tempdir().unwrap();
    for (line, says) in [("overlap", "expected RULE:PATTERN"), ("overlap:f", "one of list-race"), ("*:", "empty")] {
        fs::write(folder.path().join("s"), format!("# fine\r\n\r\n{line}")).unwrap();
        let (status, message) = jitsan(&folder, &["check", "--suppressions=s", "touch", "ran"]);
        assert!(status == 125 && message.contains("s: line 3: ") && message.contains(says), "{message}");
    }
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn written_suppressions_silence_todays_findings_and_no_second_leak() {
    let (folder, suite) = (tempfile::tempdir().unwrap(), gtest_on_llvm());
    for way in [&["check"][..], &["stress", "--seed=1", "--rounds=2", "--shrink-budget=5"]] {
        let run = |option: &str, leaky_kernel: &str| {
            let mut jitsan = command(JITSAN, way);
            jitsan.args(["--deny-warnings", option, "--", &suite, "--gtest_filter=Backend.*:*/7:*/8"]);
            let run = output(jitsan.env("LEAKY_KERNEL", leaky_kernel).current_dir(&folder));
            (run.status.code().unwrap(), text(&run.stderr))
        };
        assert_eq!(run("--write-suppressions=written", "none").0, 66);
        let written = fs::read_to_string(folder.path().join("written")).unwrap();
        let mut lines = written.lines().filter(|line| !line.starts_with('#')).peekable();
        assert!(lines.peek().is_some() && lines.all(|line| line.contains("^Backend.Forgets$ && ")), "{written}");

        write_files(&folder, &[("by-name", "*:Backend.Forgets")]);
        for file in ["--suppressions=written", "--suppressions=by-name"] {
            let (status, printed) = run(file, "none");
            assert_eq!(status, 0, "{written}{printed}");
            let (status, printed) = run(file, "7");
            assert!(status == 66 && printed.contains("All/Kernels.Run/7"), "{written}{printed}");
        }
    }
}

#[test]
fn written_suppressions_tell_the_stacks_of_one_program_apart() {
    let (folder, faults) = (tempfile::tempdir().unwrap(), build_c("faults.c", &[]));
    assert_eq!(jitsan(&folder, &["check", "--write-suppressions=written", &faults, "image_freed"]).0, 66);
    let written = fs::read(folder.path().join("written")).unwrap();
    suppressing(&written, &faults, &["image_freed"]).assert_clean();
    suppressing(&written, &faults, &["image_unmapped"]).root_cause("stale-entry");
}
