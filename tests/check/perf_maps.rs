//! Each rule for perf maps, with its corrected twin.

use std::fs;

use crate::support::*;

/// Also gives what the last map that the program has opened then holds, and removes them all.
fn run(options: &[&str], arguments: &[&str]) -> (Checked, String) {
    let run = check_with(options, &command(build_c("perf_map.c", &[]), arguments));
    let last = fs::read_to_string(run.stdout.lines().last().unwrap()).unwrap_or_default();
    run.stdout.lines().for_each(|path| _ = fs::remove_file(path));
    (run, last)
}

#[test]
fn each_fault_is_a_warning_and_its_twin_is_clean() {
    for (scenario, rule, words, roles_seen) in [
        ("address_reused", "perf-overlap", "at 0x101f both old_code and new_code", &["open-map"][..]),
        ("opened_again", "perf-map-lost", "lost 1 of its lines, such as that of first", &["open-map", "truncate-map"]),
        ("truncated", "perf-map-lost", "lost 1 of its lines, such as that of first", &["open-map", "truncate-map"]),
        ("inherited", "perf-map-lost", "which is another process's", &["open-map", "write-map"]),
        ("overwritten", "perf-map-lost", "lost 1 of its lines, such as that of first", &["open-map", "truncate-map"]),
        (
            "written_and_appended",
            "perf-map-lost",
            "lost 1 of its lines, such as that of first",
            &["open-map", "truncate-map"],
        ),
        ("appended_after_exec", "perf-overlap", "at 0x1000 both old_code and new_code", &["open-map"]),
        ("truncated_by_a_child", "perf-map-lost", "which is another process's", &["open-map", "write-map"]),
        ("inherited_across_exec", "perf-map-lost", "which is another process's", &["open-map", "write-map"]),
        ("path_inherited", "perf-map-lost", "which is another process's", &["open-map", "write-map"]),
    ] {
        let (faulty, _) = run(&[], &[scenario]);
        let [first, rest @ ..] = faulty.findings() else { panic!("{scenario}: {}", faulty.stderr) };
        assert!(faulty.labels()[0] == format!("warning[{rule}]") && faulty.status == 0, "{}", faulty.stderr);
        assert!(
            first["message"].as_str().unwrap().contains(words) && rest.iter().all(|it| it["follows"] == 0),
            "{}",
            faulty.stderr
        );
        assert_eq!(roles(first), roles_seen);
        assert!(
            has_frame(first["events"].as_array().unwrap().last().unwrap(), scenario, "perf_map.c"),
            "{}",
            faulty.stderr
        );

        let (fixed, _) = run(&["--deny-warnings", "--deny-unchecked", "--require=perf"], &[scenario, "fixed"]);
        assert_eq!(fixed.status, 0, "{scenario}: {}", fixed.stderr);
    }
}

#[test]
fn what_an_earlier_process_has_left_is_ignored_and_kept() {
    let (run, map) = run(&["--deny-warnings"], &["leftover"]);
    assert_eq!((run.status, map.as_str()), (0, "1000 20 earlier\n1000 20 later\n"), "{}", run.stderr);
}

#[test]
fn a_descriptor_that_is_only_inherited_and_a_map_that_is_only_reopened_are_sound() {
    run(&[], &["child_writes_elsewhere"]).0.assert_clean();
    let (reopened, _) = run(&[], &["reopened_for_each_line"]);
    reopened.assert_clean();
    assert_eq!(reopened.json["perf"]["lines"], 20_000);
}

#[test]
fn a_map_that_is_opened_unseen_is_still_read() {
    let (run, _) = run(&[], &["opened_directly"]);
    run.blind_spot("truncated or shared");
    assert_eq!(run.json["perf"]["lines"], 1);
}

#[test]
fn a_wild_path_fails_as_it_does_alone() {
    assert_eq!(run(&["--require=perf"], &["wild_path"]).0.status, 0);
}

#[test]
fn each_kind_can_be_required() {
    let status = |option| run(&[option], &["truncated", "fixed"]).0.status;
    assert_eq!(
        ["--require=perf", "--require=unwind,perf", "--require=gdb", "--require-jit"].map(status),
        [0, 67, 67, 67]
    );
    assert!(!run(&[], &["truncated", "fixed"]).0.stderr.contains("no JIT was seen"));
}
