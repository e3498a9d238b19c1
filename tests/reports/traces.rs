//! `check --trace` and `report`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

#[test]
fn a_trace_gives_the_same_report_without_the_program() {
    let faults = build_c("faults.c", &[]);
    let source = fs::read_to_string(subject("faults.c")).unwrap();
    let scenarios = source.split("SCENARIO(").skip(1).map(|rest| rest.split(')').next().unwrap());
    let scenarios = scenarios.filter(|&scenario| !["hangs_afterwards", "leaves_its_stderr_full"].contains(&scenario));
    let mut programs: Vec<_> = scenarios.map(|scenario| (faults.clone(), vec![scenario])).collect();
    assert!(programs.len() > 15);
    programs
        .extend(["missing_free", "late_free", "jitlink_stale", "two_locks"].map(|it| (build_on_llvm(it, 22), vec![])));
    programs.extend([(faults.clone(), vec!["overlap", "fixed"]), ("/bin/true".to_owned(), vec![])]);
    for (program, arguments) in programs {
        let folder = tempfile::tempdir().unwrap();
        // If we wrote it ourselves, a child of another test could inherit it open, and so keep it from being run.
        stdout(command("cp", &[&program, "program"]).current_dir(&folder));
        let live = jitsan(&folder, &[&["check", "--trace=t", "--json=live", "./program"], &arguments[..]].concat());
        fs::remove_file(folder.path().join("program")).unwrap();
        let later = jitsan(&folder, &["report", "t", "--json=later"]);
        assert!(live.1.ends_with(&later.1) && (live.0 == 66) == (later.0 == 66), "{live:?} {later:?}");
        assert_eq!(json(folder.path().join("live")), json(folder.path().join("later")));
    }
}

#[test]
fn a_trace_survives_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let mut check = command(JITSAN, &["check", "--trace=t", &build_c("many.c", &[]), "10", "under", "wait"]);
    let mut check = check.current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(check.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "waiting");
    check.kill().unwrap();
    check.wait().unwrap();
    let (status, report) = jitsan(&folder, &["report", "t"]);
    for part in ["error[code-overlap]", "many.c:", "22 registered", "warning: the trace was cut short"] {
        assert!(status == 66 && report.contains(part), "no {part} in {report}");
    }
}

#[test]
fn a_sound_run_has_no_finding_wherever_its_trace_is_cut_or_damaged() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(jitsan(&folder, &["check", "--trace=t", &build_c("habits.c", &[]), "batches"]).0, 0);
    let trace = fs::read(folder.path().join("t")).unwrap();
    let header = trace.iter().position(|&byte| byte == b'\n').unwrap();
    for cut in (header..trace.len() - 2).step_by(trace.len() / 60) {
        for (rest, expected) in [(&b""[..], 0), (b"\0\0\n{}\n", 125)] {
            fs::write(folder.path().join("cut"), [&trace[..cut + 1], rest].concat()).unwrap();
            let (status, report) = jitsan(&folder, &["report", "cut", "--html=page"]);
            assert!(status == expected && report.contains("warning: the trace"), "{cut}: {report}");
        }
    }
    fs::write(folder.path().join("cut"), &trace[..trace.len() / 2]).unwrap();
    assert_eq!(jitsan(&folder, &["report", "cut", "--deny-warnings"]).0, 66);
    fs::write(folder.path().join("twice"), trace.repeat(2)).unwrap();
    assert!(matches!(jitsan(&folder, &["report", "twice"]), (125, said) if said.contains("more after its end")));
}

#[test]
fn a_record_of_a_later_release_is_passed_over_only_if_the_header_lists_its_kind() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(jitsan(&folder, &["check", "--trace=t", &build_c("many.c", &[]), "10"]).0, 0);
    let trace = fs::read_to_string(folder.path().join("t")).unwrap();
    let (header, records) = trace.split_once('\n').unwrap();
    assert!(header.starts_with(r#"{"jitsan_trace":3,"#), "{header}");
    let report = |header: &str, record: &str, option: &str| {
        fs::write(folder.path().join("later"), format!("{header}\n{record}\n{records}")).unwrap();
        jitsan(&folder, &["report", "later", option])
    };

    let listing = header.replace(r#""records":["#, r#""records":["novel","#);
    let (status, text) = report(&listing, r#"{"novel":{"size":1}}"#, "--json=json");
    assert!(status == 0 && text.contains("warning: the trace has novel records"), "{text}");
    let whole = json(folder.path().join("json"));
    assert!(whole["exit_code"] == 0 && whole["registered"].as_u64() >= Some(10), "{whole}");
    assert_eq!(report(&listing, r#"{"novel":{"size":1}}"#, "--deny-warnings").0, 66);

    for (header, record) in [(header, r#"{"novel":{"size":1}}"#), (&listing, r#"{"event":{"size":1}}"#)] {
        let (status, text) = report(header, record, "--json=json");
        assert!(status == 125 && text.contains("is damaged at line 2"), "{text}");
    }
}

#[test]
fn what_is_not_a_trace_or_is_too_new_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (contents, says) in [
        ("{\"jitsan_trace\":4,\"command\":7}\n", "version 4 trace"),
        ("{\"schema\": 2}", "version 2 report"),
        ("{\"schema\": 1, \"failures\": 3}", "damaged"),
        ("{\"jitsan_trace\":", "not a jitsan trace"),
        ("{\"schema\": 1, \"findings\": 3}", "damaged"),
        ("{\"schema\": 1}", "not a trace"),
        ("\x7fELF", "not a trace"),
        ("", "not a trace"),
    ] {
        fs::write(folder.path().join("file"), contents).unwrap();
        let (status, message) = jitsan(&folder, &["report", "file"]);
        assert!(
            status == 125 && message.starts_with("jitsan: cannot read file") && message.contains(says),
            "{message}"
        );
    }
    assert_eq!(jitsan(&folder, &["report", &fixture("v1.trace"), &fixture("v1.stress.json")]).0, 125);
    assert!(jitsan(&folder, &["replay", &fixture("v1.trace")]).1.contains("not a stress report"));
}

#[test]
fn a_huge_file_is_refused_within_a_gigabyte_of_memory() {
    let folder = tempfile::tempdir().unwrap();
    let zeros = "0,".repeat(20 << 20);
    fs::write(folder.path().join("array"), format!("[{zeros}0]")).unwrap();
    fs::write(folder.path().join("object"), format!(r#"{{"other":[{zeros}0]}}"#)).unwrap();
    let trace = fs::read(fixture("v1.trace")).unwrap();
    for (name, start) in [("whole", &trace[..]), ("cut", &trace[..trace.len() / 2]), ("zeros", b"{")] {
        fs::write(folder.path().join(name), start).unwrap();
        fs::File::options().write(true).open(folder.path().join(name)).unwrap().set_len(1500 << 20).unwrap();
    }
    for name in ["array", "object", "whole", "cut", "zeros"] {
        let mut capped = command("sh", &["-c", r#"ulimit -v 1000000 && exec "$0" report "$1""#, JITSAN, name]);
        let run = output(capped.current_dir(&folder));
        let said = text(&run.stderr);
        assert!(run.status.code() == Some(125) && said.contains("limit of 256 MiB"), "{name}: {said}");
    }
}
