//! libtest's JSON events, which our pytest plugin writes too.

use serde::Deserialize;

use crate::detector::stress::progress::{End, Line, Progress};

#[derive(Deserialize)]
struct TestEvent {
    name: String,
    event: String,
    #[serde(default)]
    stdout: String,
    #[serde(default)]
    message: String,
}

pub fn read_line(line: &Line<'_>, progress: &mut Progress) {
    let suite_event = line.after(r#"{ "type": "suite", "event": "#);
    progress.finished |= suite_event.is_some_and(|event| !event.starts_with(b"\"started"));
    let json = line.from(r#"{ "type": "test", "#);
    let Some(test) = json.and_then(|json| serde_json::from_slice::<TestEvent>(json).ok()) else { return };
    let end = match test.event.as_str() {
        "started" => return progress.start(&test.name, line),
        "ok" => End::Passed,
        "failed" => End::Failed,
        "ignored" => End::Skipped,
        _ => return,
    };
    progress.end(&test.name, end, test.stdout + &test.message, line);
}

#[test]
fn a_test_whose_line_is_garbled_is_excused_only_if_the_suite_ends() {
    let read = |lines: &[&str]| {
        let mut progress = Progress::default();
        lines.iter().for_each(|text| read_line(&Line { text: text.as_bytes(), in_log: None }, &mut progress));
        progress.excuse_lost_output();
        (progress.running.len(), progress.tests[0].end)
    };
    let started = r#"unended output{ "type": "test", "event": "started", "name": "a" }"#;
    let passed = r#"{ "type": "test", "name": "a", "event": "ok" }"#;
    let garbled = r#"{ "type": "test", "name": "a", "eve another thread's output nt": "ok" }"#;
    assert_eq!(read(&[started, passed]), (0, Some(End::Passed)));
    assert_eq!(read(&[started, garbled]), (1, None));
    assert_eq!(read(&[started, garbled, r#"{ "type": "suite", "event": "ok" }"#]), (0, None));
}
