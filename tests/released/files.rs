//! The traces, reports and suppressions that releases have written.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// The exit status, the text and the JSON of `jitsan report`, which also writes its page.
fn report(arguments: &[&str]) -> (i32, String, Value) {
    let folder = tempfile::tempdir().unwrap();
    let (status, text) = jitsan(&folder, &[&["report", "--json=json", "--html=page"], arguments].concat());
    (status, text, json(folder.path().join("json")))
}

fn rules(report: &Value) -> Vec<&str> {
    let rules = report["findings"].as_array().unwrap().iter().map(|finding| finding["rule"].as_str().unwrap());
    rules.collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn the_traces_have_every_kind_of_record() {
    let traces = ["v1.trace", "v1.fork.trace"].map(|name| fs::read_to_string(fixture(name)).unwrap()).concat();
    let records = "frame stack event end";
    let events = "opened forked hook wrong_hook freeing released aborted_load audit met closed";
    let notices_and_moments = "register unregister nothing invalid birth unloading";
    for kind in [records, events, notices_and_moments].iter().flat_map(|kinds| kinds.split(' ')) {
        assert!(traces.contains(&format!("\"{kind}\"")), "{kind}");
    }
}

#[test]
fn the_traces_of_version_2_have_every_kind_of_record() {
    let traces = ["v2.trace", "v2.attach.trace"].map(|name| fs::read_to_string(fixture(name)).unwrap()).concat();
    let kinds = "frame stack command event unwind perf thread end opened forked found settled hook wrong_hook unread \
                 shadowed freeing released aborted_load after_destructor freed audit met fork_locked ended closed \
                 register unregister nothing invalid birth unloading last registered withdrawn lost unwinding lines \
                 replaced foreign";
    for kind in kinds.split(' ') {
        assert!(traces.contains(&format!("\"{kind}\"")), "{kind}");
    }
}

#[test]
fn a_trace_of_version_2_gives_the_report_that_its_release_gave() {
    for name in ["v2", "v2.attach"] {
        let (status, text, now) = report(&[&fixture(&format!("{name}.trace"))]);
        assert_eq!(status, 66, "{text}");
        let then = json(fixture(&format!("{name}.json")));
        for field in ["found", "registered", "unregistered", "unwind", "perf", "incomplete", "threads", "races"] {
            assert_covers(&now[field], &then[field]);
        }
        for (list, fields) in
            [("findings", &["rule", "severity", "count", "follows", "events"][..]), ("unchecked", &["what", "count"])]
        {
            let outline = |report: &Value| {
                let items = report[list].as_array().unwrap().iter();
                Value::from_iter(items.map(|item| Value::from_iter(fields.iter().map(|field| item[field].clone()))))
            };
            assert_covers(&outline(&now), &outline(&then));
        }
    }
}

/// The other fixtures are from x86-64, and the wide check opens them on AArch64.
#[test]
fn a_trace_from_aarch64_opens_on_either_cpu() {
    let (_, text, json) = report(&[&fixture("v3.aarch64.trace")]);
    assert_eq!(rules(&json), ["wrong-frames"]);
    assert_in_order(&text, &["`blr x0`", "the CFA is sp+16, but it is sp+48", "frame_size_wrong  at ./images.c:144"]);
}

#[test]
fn the_reports_of_single_runs_open_whole() {
    for name in ["v2.json", "v2.attach.json", "v2.inspect.json"] {
        let (status, text, rewritten) = report(&[&fixture(name)]);
        assert_eq!(status, 66, "{text}");
        let mut then = json(fixture(name));
        // `report` shows an inspection as the run that it is.
        then.as_object_mut().unwrap().remove("entries");
        assert_covers(&rewritten, &then);
    }
}

#[test]
fn written_suppressions_still_silence_their_trace() {
    let (status, text, json) = report(&[&fixture("v2.trace"), "--suppressions", &fixture("v2.supp")]);
    assert!(status == 0 && rules(&json).is_empty() && text.contains("; 0 of "), "{text}");
}

#[test]
fn a_trace_with_every_rule_opens_whole() {
    let (status, text, json) = report(&[&fixture("v1.trace")]);
    assert!(status == 66 && json["incomplete"].is_null() && text.contains("late_free.cpp:"), "{text}");
    assert_eq!(rules(&json).join(" "), fs::read_to_string(fixture("v1.rules")).unwrap().trim());
    assert_eq!([&json["registered"], &json["unregistered"]], [120, 17]);
}

#[test]
fn a_trace_with_a_fork_and_an_abort_opens_whole() {
    let (status, text, json) = report(&[&fixture("v1.fork.trace")]);
    assert!(status == 66 && json["incomplete"].is_null() && json["exit_signal"] == 6, "{text}");
    assert_eq!(rules(&json), ["code-overlap", "key-reused", "stale-entry"]);
    assert!(
        text.contains("in_the_child was registered at 0x") && text.contains("over the code of inherited"),
        "{text}"
    );
}

/// Later releases may add fields.
fn assert_covers(now: &Value, then: &Value) {
    match then {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| assert_covers(&now[name], value)),
        Value::Array(values) => {
            assert_eq!(now.as_array().map(Vec::len), Some(values.len()));
            values.iter().enumerate().for_each(|(index, value)| assert_covers(&now[index], value));
        }
        _ => assert_eq!(now, then),
    }
}

#[test]
fn stress_reports_open_whole() {
    for (name, expected, says) in [
        ("v1.stress.json", 66, "test Backend.Forgets left this entry"),
        ("v2.stress.json", 0, "warning[test-leak]"),
        ("v1.error.stress.json", 125, "stopped early: cannot run ./once"),
    ] {
        let (status, text, rewritten) = report(&[&fixture(name), "--junit=xml"]);
        assert!(status == expected && text.contains(says), "{text}");
        assert_covers(&rewritten, &json(fixture(name)));
    }
}

#[test]
fn traces_and_stress_reports_open_as_windows_saves_them() {
    for name in ["v1.fork.trace", "v1.error.stress.json"] {
        let (file, (status, text, _)) = (tempfile::NamedTempFile::new().unwrap(), report(&[&fixture(name)]));
        let marked = format!("\u{feff}{}", fs::read_to_string(fixture(name)).unwrap().replace('\n', "\r\n"));
        for bytes in [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()] {
            fs::write(&file, bytes).unwrap();
            let (same_status, same_text, _) = report(&[file.path().to_str().unwrap()]);
            assert_eq!((same_status, &same_text), (status, &text));
        }
    }
}

#[test]
fn suppressions_open_in_every_encoding() {
    let expected = json!([
        { "line": 2, "text": "code-overlap:^overlap$", "matched": 1 },
        { "line": 4, "text": "*:late_free.cpp", "matched": 2 },
        { "line": 5, "text": "list-race:*", "matched": 1 },
    ]);
    for name in ["v1.supp", "v1.utf16le.supp", "v1.utf16be.supp", "v1.cr.supp"] {
        let (.., json) = report(&[&fixture("v1.trace"), "--suppressions", &fixture(name)]);
        assert_eq!((&json["suppressions"], &json["suppressed"]), (&expected, &11.into()), "{name}");
    }
}

#[test]
fn suppressions_may_name_every_rule() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rules = fs::read_to_string(fixture("v1.rules")).unwrap() + "test-leak";
    fs::write(&file, rules.split_whitespace().flat_map(|rule| [rule, ":*\n"]).collect::<String>()).unwrap();
    let (status, text, _) = report(&[&fixture("v1.trace"), "--suppressions", file.path().to_str().unwrap()]);
    assert!(status == 0 && text.contains("1 of 14 suppressions unused: line 14 (test-leak:*)"), "{text}");
}
