//! The command's flags, exit statuses and JSON fields.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::*;

#[test]
fn every_flag_is_still_accepted() {
    // Words are parsed in order, so the help is printed only if those before it are understood.
    let accepts = |words: &str| jitsan(ROOT, &words.split(' ').chain(["--help"]).collect::<Vec<_>>()).0 == 0;
    assert!(!accepts("check --absent") && !accepts("stress --harness absent") && !accepts("absent"));
    assert_still_has("flags.txt", released("flags.txt").into_iter().filter(|words| accepts(words)));
}

#[test]
fn every_exit_status_keeps_its_meaning() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(build_c("faults.c", &[]), folder.path().join("faults")).unwrap();
    std::os::unix::fs::symlink(fixture(""), folder.path().join("fixtures")).unwrap();
    let path = format!("{}:{}", Path::new(JITSAN).parent().unwrap().display(), std::env::var("PATH").unwrap());
    for line in released("statuses.txt") {
        let (status, script) = line.split_once(' ').unwrap();
        let output = output(command("sh", &["-c", script]).current_dir(&folder).env("PATH", &path));
        assert_eq!(output.status.code(), status.parse().ok(), "{line}\n{}", text(&output.stderr));
    }
}

/// A line for each field under `value`, with its type.
fn fields(path: &str, value: &Value) -> Vec<String> {
    let (kind, inner): (_, Vec<_>) = match value {
        Value::Null => ("null", Vec::new()),
        Value::Bool(_) => ("boolean", Vec::new()),
        Value::Number(_) => ("number", Vec::new()),
        Value::String(_) => ("string", Vec::new()),
        Value::Array(values) => ("array", values.iter().flat_map(|it| fields(&format!("{path}[]"), it)).collect()),
        Value::Object(map) => {
            ("object", map.iter().flat_map(|(key, it)| fields(&format!("{path}.{key}"), it)).collect())
        }
    };
    [vec![format!("{path} {kind}")], inner].concat()
}

#[test]
fn every_json_field_keeps_its_type() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cut.trace"), &fs::read(fixture("v1.trace")).unwrap()[..5000]).unwrap();
    fs::write(folder.path().join("known"), "split-descriptor:*").unwrap();
    let reports = [
        ("check", vec!["report".to_owned(), fixture("v1.trace"), "--suppressions=known".to_owned()]),
        ("check", vec!["report".to_owned(), fixture("v1.fork.trace")]),
        ("check", vec!["report".to_owned(), "cut.trace".to_owned()]),
        ("check", vec!["check".to_owned(), build_on_llvm("jitlink_stale", 22)]),
        ("stress", vec!["report".to_owned(), fixture("v1.stress.json")]),
        ("stress", vec!["report".to_owned(), fixture("v1.error.stress.json")]),
    ];
    let today = reports.iter().flat_map(|(kind, words)| {
        output(command(JITSAN, &[&words[0], "--json=report"]).args(&words[1..]).current_dir(&folder));
        fields(kind, &json(folder.path().join("report")))
    });
    assert_still_has("json.txt", today);
}
