//! The summary's lines, its notes on what was not checked, and `jitsan explain`.

use jitsan::detector::check::Rule;
use jitsan::detector::trace::BlindSpot;

use crate::support::*;

fn line<'a>(run: &'a Checked, consumer: &str) -> &'a str {
    let found = run.stderr.lines().find_map(|line| line.strip_prefix(&format!("  {consumer}:")));
    found.unwrap_or_else(|| panic!("{}", run.stderr)).trim()
}

#[test]
fn a_jit_that_tells_only_perf_gets_a_line_for_each_consumer() {
    let folder = tempfile::tempdir().unwrap();
    let run = check_with(&[], command("node", &["--perf-basic-prof", &subject("hot.js")]).current_dir(&folder));
    assert!(run.stderr.contains("jitsan: no findings\n") && !run.stderr.contains("0 registered"), "{}", run.stderr);
    let perf = line(&run, "perf").replace(',', "");
    assert!(perf.starts_with(&format!("{} map lines; perf names ", run.json["perf"]["lines"])), "{perf}");
    assert!(line(&run, "debuggers").contains("--gdbjit-full") && line(&run, "debuggers").contains("gdb names 0%"));
    assert!(line(&run, "unwinder").contains("node registers no tables"), "{}", run.stderr);
}

#[test]
fn a_harness_or_a_compiler_is_not_taken_for_the_jit() {
    let script = "import subprocess as s, sys; s.run(['lli-22', '--version']); s.run(sys.argv[1:])";
    let run = check(&python_tool("python"), &["-c", script, &build_c("faults.c", &[]), "overlap", "fixed"]);
    assert!(run.json["runtime"].is_null() && run.json["hook_files"] == serde_json::json!(["faults"]), "{}", run.stderr);
}

#[test]
fn a_merged_report_advises_only_on_what_no_run_has_seen() {
    let folder = tempfile::tempdir().unwrap();
    jitsan(&folder, &["check", "--json=none", "true"]);
    jitsan(&folder, &["check", "--json=some", &build_c("faults.c", &[]), "overlap", "fixed"]);
    let (_, merged) = jitsan(&folder, &["report", "none", "some"]);
    assert!(merged.contains("debuggers: 7 registered") && merged.contains("/tmp/perf-PID.map"), "{merged}");
}

#[test]
fn a_note_on_what_was_not_checked_says_where_and_what_to_do() {
    let run = check(&build_c("habits.c", &[]), &["custom_format"]);
    assert_eq!(run.blind_spot("custom-format")["subjects"], serde_json::json!(["habits"]));
    assert!(run.stderr.contains("in a custom format in habits") && run.stderr.contains(". Register ELF objects"));

    let run = check("sh", &["-c", "sleep 2 >/dev/null 2>&1 & sleep 0.5"]);
    assert!(
        run.stderr.contains("in sleep, because it outlived the program. Pass --wait-for-children"),
        "{}",
        run.stderr
    );
}

#[test]
fn one_mistake_on_two_threads_is_one_finding() {
    let run = check(&build_on_llvm("late_free", llvms()[0]), &["natural", "400"]);
    let frees = Vec::from_iter(run.findings().iter().filter(|finding| finding["rule"] == "key-freed"));
    let count: u64 = frees.iter().map(|finding| finding["count"].as_u64().unwrap()).sum();
    let roots = run.findings().iter().filter(|finding| finding["follows"].is_null());
    assert_eq!((roots.count(), count), (1, 200), "{}", run.stderr);
    assert_eq!(run.stderr.matches("error[key-freed]").count(), 1, "{}", run.stderr);
}

#[test]
fn explain_prints_the_section_of_every_rule_and_blind_spot() {
    let explain = |name: &str| stdout(&mut command(JITSAN, &["explain", name]));
    let names = Rule::ALL.iter().map(Rule::to_string).chain(BlindSpot::ALL.iter().map(|spot| spot.id().to_owned()));
    let listed = stdout(&mut command(JITSAN, &["explain"]));
    for name in names {
        let section = explain(&name);
        assert!(section.starts_with(&format!("## {name}\n")) && !section.contains("\n## "), "{section}");
        assert!(listed.contains(&format!("  {name}\n")));
    }
    assert_eq!(explain("error[key-reused]:"), explain("key-reused"));
    assert_eq!(explain("unchecked:frees"), explain(" Frees"));
    let (status, said) = jitsan(ROOT, &["explain", "what-is-legal"]);
    assert!(status == 125 && said.contains("`jitsan explain` lists them"), "{said}");
}
