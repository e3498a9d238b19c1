//! Finding the hook and the descriptor, however they were linked and loaded.

use std::fs;

use crate::support::*;

const LOCAL: &str = "-DTOY_LINKAGE=static";

fn plugin(flags: &[&str]) -> String {
    build_c("plugin.c", &[&["-shared", "-fPIC"], flags].concat())
}

#[test]
fn every_kind_of_executable() {
    let kinds: [&[&str]; 7] = [
        &[LOCAL],
        &["-no-pie"],
        &["-static"],
        &["-static-pie"],
        &["-O0"],
        &["-Os", "-fcf-protection"],
        &["-rdynamic", "-s"],
    ];
    for flags in kinds {
        let program = build_c("faults.c", flags);
        check(&program, &["overlap", "fixed"]).assert_clean();
        let run = check(&program, &["overlap"]);
        let event = &run.root_cause("code-overlap")["events"][1];
        assert!(flags.contains(&"-s") || has_frame(event, "main", "faults.c"), "{flags:?}: {event}");
    }
}

#[test]
fn symbols_come_from_a_separate_debug_file_only_if_it_matches() {
    let folder = tempfile::tempdir().unwrap();
    let objcopy = |arguments: &[&str]| stdout(command("objcopy", arguments).current_dir(folder.path()));
    let (built, program) = (build_c("faults.c", &[]), format!("{}/program", folder.path().display()));
    objcopy(&["--only-keep-debug", &built, "program.debug"]);
    objcopy(&["--strip-all", "--add-gnu-debuglink=program.debug", &built, &program]);
    assert!(has_frame(&check(&program, &["overlap"]).root_cause("code-overlap")["events"][0], "overlap", "faults.c"));

    objcopy(&["--only-keep-debug", &build_c("faults.c", &["-O0"]), "program.debug"]);
    let run = check(&program, &["overlap"]);
    assert_eq!((run.status, run.counts()), (0, (0, 0)));
}

#[test]
fn a_program_that_is_deleted_before_the_report_keeps_its_names() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"cp "$0" "$1/copy" && "$1/copy" overlap; rm "$1/copy""#;
    let run = check("sh", &["-c", script, &build_c("faults.c", &[]), folder.path().to_str().unwrap()]);
    assert!(has_frame(&run.root_cause("code-overlap")["events"][0], "overlap", "faults.c"));
}

#[test]
fn a_library_can_be_closed_and_loaded_again() {
    let folder = tempfile::tempdir().unwrap();
    let other = format!("{}/a b\u{e9}.so", folder.path().display());
    fs::copy(plugin(&[LOCAL, "-O0"]), &other).unwrap();
    let first = plugin(&[LOCAL]);
    let run = check(&build_c("plugin_host.c", &[]), &[&first, "close", &first, "close", &other, "close", &first]);
    run.assert_clean();
    assert_eq!(run.counts(), (4, 4));
}

#[test]
fn a_library_that_writes_anothers_descriptor_must_call_its_hook() {
    let host = build_c("plugin_host.c", &["-rdynamic"]);
    check(&host, &[&plugin(&["-Wl,-Bsymbolic-functions"])]).root_cause("hook-mismatch");
    check(&host, &[&plugin(&[]), "own"]).assert_clean();
}

#[test]
fn a_descriptor_that_a_copy_relocation_has_moved_is_legal() {
    let library = plugin(&["-Wl,-Bsymbolic-functions"]);
    let host = build_c("plugin_host.c", &["-DTOY_IMPORTS", "-fno-pic", "-no-pie", &library]);
    assert!(stdout(&mut command("readelf", &["-r", &host])).contains(by_cpu("R_X86_64_COPY", "R_AARCH64_COPY")));
    let run = check(&host, &["own", &library]);
    run.assert_clean();
    assert_eq!(run.counts(), (2, 2));
}

#[test]
fn two_descriptors_in_use_are_a_warning() {
    let (host, library) = (build_c("plugin_host.c", &[]), plugin(&[LOCAL]));
    let run = check(&host, &["own", &library]);
    assert_eq!((run.labels(), run.status), (vec!["warning[split-descriptor]".to_owned()], 0));
    check(&host, &[&library]).assert_clean();
}

#[test]
fn numba_and_wasmtime_have_a_descriptor_each() {
    let (python, script) = (python_tool("python"), subject("two_copies.py"));
    assert_eq!(check(&python, &[&script]).labels(), [&WASMTIMES_FAULTS[..], &["warning[split-descriptor]"]].concat());
    assert!(!check(&python, &[&script, "fixed"]).has("split-descriptor"));
}

#[test]
fn a_hook_that_does_something_still_does_it() {
    for level in ["-O0", "-O2"] {
        let run = check(&build_c("busy_hook.c", &[level]), &[]);
        run.assert_clean();
        assert_eq!(run.counts(), (50, 50));
    }
}

#[test]
fn calls_of_a_function_folded_into_the_hook_are_not_events() {
    let run = check(&build_c("folded_hook.c", &[]), &[]);
    run.assert_only_unchecked(&["folded-hook", "folded-hook-races"]);
    assert_eq!(run.counts(), (2, 1));
}

#[test]
fn a_list_is_judged_by_its_last_state_when_its_library_is_closed() {
    let host = build_c("plugin_host.c", &[]);
    check(&host, &[&plugin(&[LOCAL, "-DUNLINKS_LAST"]), "close"]).assert_clean();
    check(&host, &[&plugin(&[LOCAL, "-DLEAVES_SILENTLY"]), "close"]).root_cause("missed-notify");
}

#[test]
fn a_library_in_a_namespace_of_its_own_is_judged_too() {
    let host = build_c("plugin_host.c", &[]);
    let sound = check(&host, &["apart", &plugin(&[LOCAL]), "close", &plugin(&[LOCAL]), "close"]);
    assert!(
        sound.counts() == (2, 2) && sound.findings().is_empty() && sound.unchecked().is_empty(),
        "{}",
        sound.stderr
    );
    check(&host, &["apart", &plugin(&[LOCAL, "-DLEAVES_SILENTLY"]), "close"]).root_cause("missed-notify");
}

#[test]
fn a_library_may_be_truncated_while_it_is_loaded() {
    let copy = tempfile::NamedTempFile::new().unwrap();
    let host = build_c("plugin_host.c", &["-rdynamic", "-Wl,-z,now"]);
    fs::copy(plugin(&[]), &copy).unwrap();
    let run = check_with(&["--trace=/dev/null"], &command(&host, &[copy.path().to_str().unwrap(), "truncate"]));
    run.assert_clean();
    assert_eq!(run.counts(), (2, 2));
}
