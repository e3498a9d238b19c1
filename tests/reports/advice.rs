//! A finding's fix follows from what was seen, and its stacks reach the user's code.

use crate::support::*;

#[test]
fn a_program_without_llvm_is_told_nothing_of_it() {
    let faults = build_c("faults.c", &[]);
    for scenario in ["image_freed", "image_unmapped", "entry_freed", "overlap", "joins_silently", "hook_never_called"] {
        let run = check(&faults, &[scenario]);
        assert!(run.status == 66 && !run.stderr.contains("LLVM"), "{}", run.stderr);
    }
    let racing = command(build_c("threads.c", &[]), &["two-locks", "2", "200", "1000"]);
    let run = check_with(&[AMPLE_RACE_BUDGET], &racing);
    assert!(run.has("list-race") && !run.stderr.contains("LLVM"), "{}", run.stderr);
}

#[test]
fn each_way_to_leave_an_entry_stale_has_its_own_fix() {
    let (faults, missing_free) = (build_c("faults.c", &[]), build_on_llvm("missing_free", 22));
    for (program, argument, advice) in [
        (&faults, "image_freed", "the list borrows the image's buffer"),
        (&faults, "image_unmapped", "unregister the entry before"),
        (&faults, "entry_freed", "leave the entry as it is"),
        (&missing_free, "1", "pass the listener to registerJITEventListener"),
    ] {
        let run = check(program, &[argument]);
        assert!(run.finding("stale-entry")["fix"].as_str().unwrap().starts_with(advice), "{}", run.stderr);
    }
}

#[test]
fn a_call_that_the_program_makes_is_not_advised() {
    let late = check(&build_on_llvm("late_free", 22), &[]);
    assert!(late.stderr.contains("fix: move the call of notifyFreeingObject"), "{}", late.stderr);
    let attached = check(&build_on_llvm("remove_during_emit", 22), &[]);
    assert!(
        attached.status == 66 && !attached.json.to_string().contains("registerJITEventListener"),
        "{}",
        attached.json
    );
    let announcing = check(&build_c("faults.c", &[]), &["joins_silently"]);
    assert!(announcing.status == 66 && !announcing.stderr.contains("inlined"), "{}", announcing.stderr);
}

#[test]
fn a_test_is_shown_without_line_tables() {
    let folder = tempfile::tempdir().unwrap();
    let program = format!("{}/tests", folder.path().display());
    let built = gtest_on_llvm();
    stdout(&mut command("strip", &["--strip-debug", "-o", &program, &built]));
    let run = check(&program, &["--gtest_filter=Backend.*"]);
    assert!(run.stderr.contains("Backend_Forgets_Test::TestBody()  in tests+"), "{}", run.stderr);

    stdout(&mut command("strip", &["--strip-debug", "-o", &program, &build_on_llvm("jitlink_stale", 22)]));
    let run = check(&program, &[]);
    let (inside, _) = run.stderr.split_once("      main  in tests+").unwrap_or_else(|| panic!("{}", run.stderr));
    assert!(inside.contains(" frames\n") && inside.matches("libLLVM").count() <= 2, "{}", run.stderr);
}

#[test]
fn an_interpreters_frames_are_folded_and_counted() {
    let run = check(&python_tool("python"), &[&subject("same_kernel_twice.py")]);
    let frames = run.root_cause("stale-entry")["events"][0]["stack"].as_array().unwrap().len();
    let shown: Vec<_> = run.stderr.split("\n\n").nth(1).unwrap().lines().skip(1).map(str::trim).collect();
    let folded = |line: &&str| line.strip_prefix("... ")?.strip_suffix(" frames")?.parse::<usize>().ok();
    let counted: usize = shown.iter().map(|line| folded(line).unwrap_or(1)).sum();
    assert!(shown.len() < 20 && shown.iter().any(|line| line.starts_with("LLVMOrcLLJITLookup")), "{}", run.stderr);
    // Only the hook and the frames that start every program go without a mark.
    assert!(frames > 80 && counted + 4 >= frames, "{counted} of {frames}: {}", run.stderr);
}
