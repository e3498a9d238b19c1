//! What jitsan knows that it has missed is never passed off as sound.

use std::fs;

use crate::support::*;

#[test]
fn each_blind_spot_is_listed_and_is_no_finding() {
    for (arguments, id, words) in [
        (&["custom_format"][..], "custom-format", "code ranges cannot be read"),
        (&["image_scrubbed_once_unlinked"], "changed-image", "overwritten by the time of their withdrawal"),
        (&["huge_image"], "huge-image", "larger than 256 MiB"),
        (&["own_code_dropped"], "breakpoints-lost", "dropped or rewrote"),
    ] {
        let run = check(&build_c("habits.c", &[]), arguments);
        run.assert_clean_but_for(&[id, "filters-lost"]);
        assert_eq!(run.blind_spot(words)["id"], id);
        assert!(run.stderr.contains("no findings, but not everything was checked"), "{}", run.stderr);
    }
}

#[test]
fn a_correct_program_passes_however_long_its_list_is() {
    for arguments in [["intact_at_exit", "100000"], ["action_never_reset", "5000"], ["image_freed_once_unlinked", "1"]]
    {
        check_with(&["--deny-unchecked"], &command(build_c("habits.c", &[]), &arguments)).assert_clean();
    }
}

#[test]
fn so_does_llvmlite_with_hundreds_of_modules() {
    let many = command(python_tool("python"), &[&subject("llvmlite_many.py"), "600"]);
    check_with(&["--deny-unchecked"], &many).assert_clean();
}

#[test]
fn ldd_is_no_blind_spot_and_a_32_bit_program_is() {
    let script = format!("ldd /bin/true && {} batches", build_c("habits.c", &[]));
    check("sh", &["-c", &script]).assert_clean();
    check("/lib/ld-linux.so.2", &["/lib32/libc.so.6"]).assert_only_unchecked(&["unreadable"]);
}

#[test]
fn a_suppression_accepts_a_blind_spot_by_its_id() {
    let folder = tempfile::tempdir().unwrap();
    let run = |lines: &str, program: &[&str]| {
        write_files(&folder, &[("accepted", lines)]);
        jitsan(&folder, &[&["check", "--deny-unchecked", "--suppressions=accepted"], program].concat())
    };
    let habits = build_c("habits.c", &[]);
    let custom = [&*habits, "custom_format"];
    for (lines, status) in
        [("unchecked:custom-format", 0), ("Unchecked : * # all", 0), ("unchecked:long-list", 68), ("*:*", 68)]
    {
        assert_eq!(run(lines, &custom).0, status, "{lines}");
    }
    assert!(run("unchecked:custom-format", &custom).1.contains("4 occurrences suppressed; 0 of 1 suppression unused"));
    let (status, message) = run("unchecked:custom", &custom);
    assert!(status == 125 && message.contains("line 1") && message.contains("custom-format"), "{message}");
    // Nothing was checked.
    assert_eq!(run("unchecked:*", &["true"]).0, 68);
}

#[test]
fn a_folded_hook_and_a_stripped_jit_are_blind_spots() {
    let folded = check(&build_c("folded_hook.c", &[]), &[]);
    assert_eq!(folded.blind_spot("announce nothing new")["count"], 3);
    check(&build_c("habits.c", &["-s"]), &["batches"]).blind_spot(r#""subjects":["habits"]"#);
    assert!(check("true", &[]).unchecked().is_empty());
}

#[test]
fn descriptors_beyond_the_watchpoints_are_a_blind_spot() {
    let (folder, plugin) =
        (tempfile::tempdir().unwrap(), build_c("plugin.c", &["-shared", "-fPIC", "-DTOY_LINKAGE=static"]));
    let copies = [1, 2, 3, 4].map(|number| format!("{}/{number}.so", folder.path().display()));
    copies.iter().for_each(|copy| _ = fs::copy(&plugin, copy).unwrap());
    let run = check_with(&[], command(build_c("plugin_host.c", &[]), &["thread"]).args(copies));
    assert_eq!(run.blind_spot("too few watchpoints")["count"], 1);
}

#[test]
fn deny_unchecked_yields_to_errors_and_to_require_jit() {
    let status = |options: &[&str], program: &str, arguments: &[&str]| {
        check_with(&[&["--deny-unchecked"], options].concat(), &command(program, arguments)).status
    };
    assert_eq!(status(&[], &build_c("habits.c", &[]), &["custom_format"]), 68);
    assert_eq!(status(&[], &build_c("faults.c", &[]), &["image_changed_in_a_long_list"]), 66);
    assert_eq!(status(&["--require-jit"], &build_c("habits.c", &["-s"]), &["batches"]), 67);
    assert_eq!(status(&[], "sh", &["-c", "exit 7"]), 7);
}
