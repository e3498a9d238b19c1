//! What jitsan knows that it has missed is never passed off as sound.

use std::fs;

use crate::support::*;

#[test]
fn each_blind_spot_is_listed_and_is_no_finding() {
    for (arguments, words) in [
        (&["intact_at_exit", "3000"][..], "too long to read each time"),
        (&["image_scrubbed_once_unlinked"], "overwritten by the time of their withdrawal"),
        (&["huge_image"], "larger than 256 MiB"),
        (&["own_code_dropped"], "dropped or rewrote"),
    ] {
        let run = check(&build_c("habits.c", &[]), arguments);
        run.assert_clean();
        run.blind_spot(words);
        assert!(run.stderr.contains("no findings, but not everything was checked"), "{}", run.stderr);
    }
}

#[test]
fn a_list_of_200_entries_is_read_whole_at_every_registration() {
    for arguments in [["intact_at_exit", "200"], ["action_never_reset", "5000"], ["image_freed_once_unlinked", "1"]] {
        check_with(&["--deny-unchecked"], &command(build_c("habits.c", &[]), &arguments)).assert_clean();
    }
}

#[test]
fn a_folded_hook_and_a_stripped_jit_are_blind_spots() {
    let folded = check(&build_c("folded_hook.c", &[]), &[]);
    assert_eq!(folded.blind_spot("announce nothing new")["count"], 3);
    check(&build_c("habits.c", &["-s"]), &["batches"]).blind_spot("no symbols to be found by: habits");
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
