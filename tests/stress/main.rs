//! `jitsan stress` and `replay`, on the real harnesses.

#[path = "../support/mod.rs"]
mod support;

mod cargo;
mod cases;
mod ctest;
mod gtest;
mod interference;
mod libtest;
mod listed;
mod pytest;
mod pytest_plugins;
mod released;
mod unittest;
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

/// A folder with these files in it, each given by its path and its contents.
fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_files(&folder, files);
    folder
}

fn within(folder: impl AsRef<Path>, mut command: Command) -> Command {
    command.current_dir(folder);
    command
}

/// Each case of a JUnit file that has not passed, as its suite, its name and its message. The count is of all cases.
fn junit_failures(file: impl AsRef<Path>) -> (usize, Vec<[String; 3]>) {
    let script = "import json, sys, xml.etree.ElementTree as E
cases = [(suite, case) for suite in E.parse(sys.argv[1]).iter('testsuite') for case in suite.iter('testcase')]
failures = [(suite, case, failure) for suite, case in cases for failure in case.iter('failure')]
print(json.dumps([len(cases), [[s.get('name'), c.get('name'), f.get('message')] for s, c, f in failures]]))";
    serde_json::from_str(&stdout(command("python3", &["-c", script]).arg(file.as_ref()))).unwrap()
}

/// Asserts that two shards of a suite of 200 tests come to its one polluting pair, in every form of the report.
#[track_caller]
fn assert_finds_pair_among_200(options: &[&str], tests: &Command, pair: [&str; 2]) {
    let shards =
        ["--shard=1/2", "--shard=2/2"].map(|shard| run(&[&["stress", "--rounds=8", shard], options].concat(), tests));
    let [junit, page] = ["junit.xml", "page.html"].map(|name| format!("{}/{name}", shards[0].folder.path().display()));
    let merged = run(&["report", &shards[0].file(), &shards[1].file(), "--junit", &junit, "--html", &page], tests);
    merged.assert_pinned(&pair, tests);
    assert!(merged.stderr.contains("in 8 rounds of 200 tests (200 of 200 ran,"), "{}", merged.stderr);

    let (cases, failures) = junit_failures(junit);
    let [[_, test, message]] = &failures[..] else { panic!("{failures:?}") };
    assert!(cases == 200 && test == pair[1] && message.ends_with(&format!(" after {}", pair[0])), "{message}");
    assert!(fs::read_to_string(page).unwrap().contains(&format!("{} breaks {}", pair[0], pair[1])));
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
        let printed = text(&output.stdout) + &text(&output.stderr);
        assert!(!output.status.success() && printed.contains("polluted"), "{plain}: {printed}");
        assert!(self.stderr.contains(plain));

        let replayed = run(&["replay", &self.file()], tests);
        assert_eq!(order(replayed.only_failure()), expected);
        assert!(!replayed.stderr.contains("has changed"), "{}", replayed.stderr);
    }

    /// Asserts that the run is no pass, for a reason with these words.
    #[track_caller]
    fn assert_refused(&self, says: &str) {
        assert!(self.status == 125 && self.stderr.contains(says), "status {}\n{}", self.status, self.stderr);
    }

    /// Asserts that the one failure is an entry that one test has left and another has run into.
    #[track_caller]
    fn assert_leak(&self, [leaker, other]: [&str; 2]) {
        assert_eq!(order(self.only_failure()), [leaker, other], "{}", self.stderr);
        let story = format!("test {leaker} left this entry; test {other} ran into it");
        assert!(self.stderr.contains(&story), "{}", self.stderr);
    }

    fn suite_names(&self) -> Vec<&str> {
        self.json["suites"].as_array().unwrap().iter().map(|suite| suite["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert_clean(&self, rounds: u64) {
        assert_eq!((self.status, &self.json["rounds"]), (0, &rounds.into()), "{}", self.stderr);
        assert!(self.json["failures"] == Value::Array(vec![]) && self.json["warnings"] == Value::Array(vec![]));
    }
}
