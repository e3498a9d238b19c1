//! libtest's JSON events, which our Python drivers write too.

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
