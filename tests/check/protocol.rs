//! Each rule's faulty program and corrected twin, and each habit that is legal.

use std::os::unix::process::ExitStatusExt;

use crate::support::*;

macro_rules! faults {
    ($($scenario:ident => $severity:ident $rule:literal $words:literal,)*) => {$(
        #[test]
        fn $scenario() {
            fault(stringify!($scenario), stringify!($severity), $rule, $words);
        }
    )*};
}

#[track_caller]
fn fault(scenario: &str, severity: &str, rule: &str, words: &str) {
    let program = build_c("faults.c", &[]);
    let run = check(&program, &[scenario]);
    if severity == "error" {
        run.root_cause(rule);
    } else {
        assert_eq!((run.labels(), run.status), (vec![format!("warning[{rule}]")], 0), "{}", run.stderr);
    }
    assert!(run.findings()[0]["message"].as_str().unwrap().contains(words), "{}", run.stderr);
    check(&program, &[scenario, "fixed"]).assert_clean();
}

faults! {
    image_freed => error "stale-entry" "middle was still registered when its image was freed",
    image_inside_a_freed_block => error "stale-entry" "victim was still registered when its image was freed",
    image_freed_just_before_it_is_withdrawn => warning "stale-entry" "its image was freed",
    entry_freed => error "stale-entry" "middle was still registered when the entry itself was freed",
    entry_freed_before_the_hook => error "stale-entry" "the entry itself was freed",
    same_code_at_a_dead_entrys_address => error "code-overlap" "the entry of its earlier code is still listed",
    image_changed_in_a_long_list => error "stale-entry" "middle",
    image_changed_among_large_ones => error "stale-entry" "victim",
    image_changed_after_much_churn => error "stale-entry" "victim",
    image_changed_before_an_exec => warning "stale-entry" "middle",
    image_unmapped => error "stale-entry" "victim",
    entry_cleared_before_the_hook => error "stale-entry" "symfile_addr",
    image_freed_at_exit => warning "stale-entry" "middle",
    entries_freed_at_exit => warning "stale-entry" "the entry itself was freed",
    larger_code_over_a_dead_entrys => error "code-overlap" "over the code of old",
    overlap => error "code-overlap" "over the code of old",
    back_link => error "list-corrupt" "prev_entry",
    back_link_at_exit_beside_an_idle_thread => error "list-corrupt" "prev_entry 0x0",
    cyclic => error "list-corrupt" "cycle",
    wild_next => error "list-corrupt" "0xdeadbeef",
    wild_first => error "list-corrupt" "first_entry is 0xfffffffffffffff8",
    wild_relevant => error "list-corrupt" "no memory",
    tail_lost => error "list-corrupt" "lost",
    never_linked => error "list-corrupt" "victim was announced but cannot be reached",
    never_unlinked => error "list-corrupt" "still in the list",
    endless => error "list-corrupt" "runs on",
    huge_image => error "list-corrupt" "70368744177664 bytes",
    null_image => error "list-corrupt" "at 0x0",
    cut_image => error "bad-descriptor" "cut short",
    image_cut_inside_its_magic => error "bad-descriptor" "cut short",
    size_never_set => error "bad-descriptor" "it is empty",
    image_never_set => error "bad-descriptor" "it is empty",
    malformed_image => error "bad-descriptor" "malformed",
    announced_twice => error "duplicate-register" "middle",
    withdrawn_twice => error "unknown-unregister" "not registered",
    joins_silently => error "missed-notify" "victim joined",
    hook_never_called => error "missed-notify" "joined",
    leaves_silently => error "missed-notify" "middle left",
    leaves_silently_and_is_reused => error "missed-notify" "middle left",
    comes_and_goes_silently_beside_a_thread => error "missed-notify" "joined",
    leaves_silently_on_a_pool => error "missed-notify" "middle left",
    version => error "bad-descriptor" "version is 2",
    action => error "bad-descriptor" "action_flag 7",
    image_listed_twice => warning "duplicate-image" "twin",
}

macro_rules! habits {
    ($($scenario:ident,)*) => {$(
        #[test]
        fn $scenario() {
            check(&build_c("habits.c", &[]), &[stringify!($scenario)]).assert_clean();
        }
    )*};
}

habits! {
    dangling_relevant_entry,
    action_never_reset,
    action_reset,
    intact_at_exit,
    insertion_anywhere,
    lazy_unregistering,
    merged_entries,
    code_mapped_again_in_place,
    batches,
    hook_before_the_links_then_exec,
    whole_list_taken_off_then_withdrawn,
    hook_before_the_links,
    image_freed_once_unlinked,
    one_section_for_a_whole_arena,
    interleaved_stubs,
    code_patched_inside_its_image,
}

#[test]
fn a_hook_whose_calls_have_been_inlined_is_never_told() {
    for linkage in ["-DLINKAGE=", "-DLINKAGE=static"] {
        for arguments in [&[][..], &["stays"]] {
            check(&build_c("inlined_hook.c", &["-O2", linkage]), arguments).root_cause("missed-notify");
        }
        assert_eq!(check(&build_c("inlined_hook.c", &["-O0", linkage]), &[]).status, 0);
    }
}

#[test]
fn a_finding_shows_where_the_memory_went() {
    for (scenario, rule) in [
        ("image_freed", "stale-entry"),
        ("image_unmapped", "stale-entry"),
        ("entry_freed", "stale-entry"),
        ("same_code_at_a_dead_entrys_address", "code-overlap"),
    ] {
        let run = check(&build_c("faults.c", &[]), &[scenario]);
        let finding = run.root_cause(rule);
        assert_eq!(roles(finding)[..2], ["register", "freed"]);
        assert!(has_frame(&finding["events"][1], scenario, "faults.c"), "{}", run.stderr);
    }
}

#[test]
fn entries_in_a_custom_format_are_unchecked_unless_each_was_alone() {
    let habits = build_c("habits.c", &[]);
    let run = check(&habits, &["custom_format"]);
    let [spot] = run.unchecked() else { panic!("{}", run.stderr) };
    assert_eq!((&spot["what"], &spot["count"]), (&"entries in a custom format".into(), &4.into()));
    assert!(run.stderr.contains("note: not checked: entries in a custom format in habits (4 times)"), "{}", run.stderr);
    assert!(
        check(&habits, &["custom_format_one_at_a_time"])
            .stderr
            .contains("jitsan: no findings\n  debuggers: 3 registered")
    );
}

#[test]
fn names_from_the_program_cannot_drive_the_terminal() {
    let run = check(&build_c("faults.c", &[]), &["hostile_name"]);
    assert!(!run.stderr.contains('\x1b') && run.stderr.contains("\\u{1b}[2J\\n\u{fffd}"), "{}", run.stderr);
}

#[test]
fn an_llvm_with_assertions_aborts_and_is_still_explained() {
    let program = build("g++", "asserting_llvm.cpp", &["-g"]);
    assert_eq!(output(&mut command(&program, &[])).status.signal(), Some(6));
    let run = check(&program, &[]);
    let finding = run.root_cause("key-reused");
    assert_eq!(finding["cause"], "missing-free");
    assert!(has_frame(&finding["events"][1], "main", "asserting_llvm.cpp"));
}

/// The most memory that jitsan itself had, in KiB, by the time that the shell reads it.
fn peak_memory(scenario: &str, count: &str) -> u64 {
    let script = r#""$@" && grep VmHWM /proc/$PPID/status"#;
    let run = check("sh", &["-c", script, "sh", &build_c("habits.c", &[]), scenario, count]);
    run.assert_clean();
    run.stdout.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn memory_does_not_grow_with_events_that_are_over() {
    // The peak includes however many pages of jitsan's own file the kernel has mapped, which varies between runs.
    let few = (0..8).map(|_| peak_memory("action_never_reset", "1000")).max().unwrap();
    let many = (0..2).map(|_| peak_memory("action_never_reset", "60000")).min().unwrap();
    assert!(many < few + 512, "{few} KiB, then {many} KiB");
}
