//! The free filter sees every way in which a key's memory is given back, with every allocator, and nothing else.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::support::*;

const FAULTY: [&str; 10] = [
    "start",
    "inside",
    "inside_mapped",
    "inside_huge",
    "deleted",
    "deleted_aligned",
    "deleted_array",
    "moved",
    "moved_array",
    "cut_off",
];
const CORRECT: [&str; 2] = ["neighbours_freed", "not_on_the_heap"];

fn freed_keys(flags: &[&str]) -> String {
    build("g++", "freed_keys.cpp", &[&["-g1", "-w"], flags].concat())
}

/// `program` makes the command that runs a scenario.
#[track_caller]
fn assert_sees_every_free(program: impl Fn(&[&str]) -> Command) {
    for scenario in FAULTY {
        let run = check_with(&[], &program(&[scenario]));
        assert_eq!(
            (run.labels(), run.status),
            (vec!["warning[key-freed]".to_owned()], 0),
            "{scenario}: {}",
            run.stderr
        );
        let finding = &run.findings()[0];
        assert_eq!((roles(finding), &finding["cause"]), (vec!["load", "freed", "late-free"], &"late-free".into()));
        assert!(has_frame(&finding["events"][1], "main", "freed_keys.cpp"), "{scenario}: {}", run.stderr);
    }
    let twins = FAULTY.map(|scenario| vec![scenario, "fixed"]);
    for arguments in twins.into_iter().chain(CORRECT.map(|scenario| vec![scenario])) {
        let run = check_with(&[], &program(&arguments));
        run.assert_clean();
        assert!(run.unchecked().is_empty(), "{arguments:?}: {}", run.stderr);
    }
}

fn preloading(library: &str) -> impl Fn(&[&str]) -> Command {
    // The dynamic linker only warns of a library that is missing.
    let preload = format!("LD_PRELOAD={LIBRARIES}/{library}");
    assert!(stdout(&mut command("env", &[&preload, "cat", "/proc/self/maps"])).contains(library));
    move |arguments| command("env", &[&[preload.as_str(), &freed_keys(&[])], arguments].concat())
}

#[test]
fn glibc() {
    assert_sees_every_free(|arguments| command(freed_keys(&[]), arguments));
}

#[test]
fn preloaded_allocators() {
    for library in ["libjemalloc.so.2", "libmimalloc.so", "libtcmalloc_minimal.so.4"] {
        assert_sees_every_free(preloading(library));
    }
}

#[test]
fn allocators_that_are_linked_statically() {
    for flags in [&["-static"][..], &["-no-pie", "-l:libjemalloc.a", "-pthread"]] {
        assert_sees_every_free(|arguments| command(freed_keys(flags), arguments));
    }
}

#[test]
fn address_sanitizer() {
    let program = freed_keys(&["-fsanitize=address"]);
    assert_sees_every_free(|arguments| {
        command("env", &[&["ASAN_OPTIONS=detect_leaks=0", &program], arguments].concat())
    });
}

#[test]
fn a_realloc_that_keeps_its_block_frees_nothing() {
    check(&freed_keys(&[]), &["resized_in_place"]).assert_clean();
}

#[test]
fn a_forked_child_is_watched_by_itself() {
    let run = check(&freed_keys(&[]), &["in_a_child"]);
    let finding = run.finding("key-freed");
    assert_eq!((roles(finding), &finding["cause"]), (vec!["load", "freed"], &"missing-free".into()));
    assert_ne!(finding["events"][0]["process"], finding["events"][1]["process"]);
    check(&freed_keys(&[]), &["in_a_child", "fixed"]).assert_clean();
}

#[test]
fn a_pool_is_watched_as_far_as_it_tells_sizes_and_the_rest_is_unchecked() {
    let program = freed_keys(&["-DPOOL"]);
    check(&program, &["deleted"]).finding("key-freed");
    let run = check(&program, &["deleted_array"]);
    run.assert_only_unchecked(&["key-frees"]);
    let [spot] = run.unchecked() else { panic!("{}", run.stderr) };
    assert!(spot["why"].as_str().unwrap().starts_with("operator delete(void*) in freed_keys"), "{spot}");
}

#[test]
fn a_wrapper_is_never_asked_for_a_size() {
    let run = check(&freed_keys(&["-DWRAPPER"]), &["inside"]);
    assert_eq!((run.labels(), run.status), (vec!["warning[key-freed]".to_owned()], 0), "{}", run.stderr);
}

#[test]
fn children_that_are_let_go_never_run_into_a_filter() {
    for _ in 0..20 {
        assert_eq!(check(&freed_keys(&[]), &["outliving_children"]).stdout, "survived\n");
    }
}

#[test]
fn a_program_in_a_seccomp_sandbox_is_left_alone_and_unchecked() {
    let run = check(&build_c("without_ptrace.c", &[]), &[&freed_keys(&[]), "start"]);
    run.assert_only_unchecked(&["key-frees"]);
    assert!(run.unchecked()[0]["why"].as_str().unwrap().contains("seccomp"), "{}", run.stderr);
}

#[test]
fn an_image_inside_a_block_of_unknown_size_is_unchecked() {
    let on_musl = build("musl-gcc", "faults.c", &["-O1", "-g", "-static"]);
    let run = check_with(&["--deny-unchecked"], &command(on_musl, &["image_inside_a_freed_block"]));
    assert!(run.has("stale-entry") || run.unchecked_ids() == ["frees"], "{}", run.stderr);
    assert_ne!(run.status, 0);
}

#[test]
fn a_free_is_seen_among_more_addresses_than_the_first_table_holds() {
    let run = check(&build_c("faults.c", &[]), &["image_freed_in_a_long_list"]);
    assert!(roles(run.root_cause("stale-entry")).contains(&"freed") && run.unchecked().is_empty(), "{}", run.stderr);
}

#[test]
fn an_allocator_with_no_symbols_is_unchecked() {
    let folder = tempfile::tempdir().unwrap();
    let program = format!("{}/program", folder.path().display());
    stdout(&mut command("strip", &["--strip-symbol=free", "-o", &program, &freed_keys(&["-static"])]));
    let run = check(&program, &["start"]);
    run.assert_only_unchecked(&["key-frees"]);
    let [spot] = run.unchecked() else { panic!("{}", run.stderr) };
    assert_eq!((&spot["what"], &spot["count"]), (&"frees of listener keys".into(), &1.into()));
    assert!(run.stderr.contains("no findings, but not everything was checked"), "{}", run.stderr);
}

#[test]
fn every_block_has_the_address_that_it_has_alone() {
    for flags in [&[][..], &["-static"]] {
        let mut program = command("setarch", &["--addr-no-randomize", &freed_keys(flags), "print_layout"]);
        let alone = stdout(&mut program);
        assert!(alone.lines().count() > 10);
        assert_eq!(check_with(&[], &program).stdout, alone);
    }
}

#[test]
fn a_wild_free_fails_as_it_does_alone() {
    let mut program = command(freed_keys(&[]), &["free_wild_pointer"]);
    let (alone, watched) = (output(&mut program), check_with(&[], &program));
    assert_eq!((alone.status.signal(), watched.status), (Some(libc::SIGABRT), 128 + libc::SIGABRT));
    assert!(!alone.stderr.is_empty() && watched.stderr.starts_with(&text(&alone.stderr)), "{}", watched.stderr);
}

/// Unoptimised, a destructor also changes the listener's vtable.
#[test]
fn a_destroyed_listener_is_noticed_in_an_unoptimised_build() {
    let run = check(&freed_keys(&[]), &["static_engine"]);
    assert!(has_frame(&run.finding("listener-destroyed")["events"][1], "~Engine", "freed_keys.cpp"), "{}", run.stderr);
}
