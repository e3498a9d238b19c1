//! `jitsan stress` and `replay`, on the real harnesses.

#[path = "../support/mod.rs"]
mod support;

mod gtest;
mod libtest;
mod pytest;
mod whole;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use support::*;

struct Stressed {
    status: i32,
    stderr: String,
    json: Value,
    /// It holds `report.json`.
    folder: tempfile::TempDir,
}

/// Runs a jitsan command that writes a stress report, in the environment and folder of `tests`.
fn run(words: &[&str], tests: &Command) -> Stressed {
    let folder = tempfile::tempdir().unwrap();
    let json = folder.path().join("report.json");
    let mut jitsan = command(JITSAN, words);
    jitsan.arg("--json").arg(&json).env_remove("RUST_TEST_THREADS");
    if words[0] == "stress" {
        jitsan.arg("--").arg(tests.get_program()).args(tests.get_args());
    }
    let output = output(same_environment(&mut jitsan, tests));
    let json = serde_json::from_slice(&fs::read(json).unwrap_or_default()).unwrap_or_default();
    Stressed { status: output.status.code().unwrap(), stderr: text(&output.stderr), json, folder }
}

fn stress(options: &str, tests: &Command) -> Stressed {
    run(&["stress", "--seed=1"].into_iter().chain(options.split_whitespace()).collect::<Vec<_>>(), tests)
}

fn with(mut command: Command, settings: &[(&str, &str)]) -> Command {
    command.envs(settings.iter().copied());
    command
}

fn order(failure: &Value) -> Vec<&str> {
    failure["order"].as_array().unwrap().iter().map(|test| test.as_str().unwrap()).collect()
}

fn assert_all_dead(children: &Path) {
    let children = fs::read_to_string(children).unwrap();
    assert!(!children.is_empty());
    for child in children.lines() {
        let state = fs::read_to_string(format!("/proc/{child}/stat")).unwrap_or_default();
        assert!(state.is_empty() || state.contains(") Z "), "{state}");
    }
}

impl Stressed {
    fn file(&self) -> String {
        format!("{}/report.json", self.folder.path().display())
    }

    #[track_caller]
    fn only_failure(&self) -> &Value {
        assert_eq!((self.status, self.json["failures"].as_array().map(Vec::len)), (66, Some(1)), "{}", self.stderr);
        &self.json["failures"][0]
    }

    /// Asserts that the one failure has this order every time, by its plain command and by `replay` too.
    #[track_caller]
    fn assert_pinned(&self, expected: &[&str], tests: &Command) {
        let failure = self.only_failure();
        assert_eq!(order(failure), expected, "{}", self.stderr);
        assert!(failure["minimal"] == true && self.stderr.contains("reproduced 5 of 5"), "{}", self.stderr);

        let plain = failure["command"].as_str().unwrap();
        let output = output(same_environment(&mut command("sh", &["-c", plain]), tests));
        assert!(!output.status.success() && text(&output.stdout).contains("polluted"), "{plain}: {output:?}");
        assert!(self.stderr.contains(plain));

        let replayed = run(&["replay", &self.file()], tests);
        assert_eq!(order(replayed.only_failure()), expected);
        assert!(!replayed.stderr.contains("has changed"), "{}", replayed.stderr);
    }

    #[track_caller]
    fn assert_clean(&self, rounds: u64) {
        assert_eq!((self.status, &self.json["rounds"]), (0, &rounds.into()), "{}", self.stderr);
        assert!(self.json["failures"] == Value::Array(vec![]) && self.json["warnings"] == Value::Array(vec![]));
    }
}
