//! Traces, the HTML page, suppressions, `doctor`, and help.

#[path = "../support/mod.rs"]
mod support;

mod doctor;
mod habits;
mod html;
mod suppressions;
mod traces;

use std::path::Path;

use support::*;

/// The exit status and standard error of jitsan, run in `folder`.
fn jitsan(folder: impl AsRef<Path>, arguments: &[&str]) -> (i32, String) {
    let output = output(command(JITSAN, arguments).current_dir(folder));
    (output.status.code().unwrap(), text(&output.stderr))
}

fn json(path: impl AsRef<Path>) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
