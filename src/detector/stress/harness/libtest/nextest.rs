//! `cargo nextest run`. It gives each test a process, which hides what one does to the next. So it only chooses the
//! tests, and each binary's own harness runs them.

use std::collections::BTreeMap;
use std::process::Stdio;

use serde::Deserialize;

use super::target_runner::{CargoCommand, behind, quoted_commands};
use crate::detector::arch;
use crate::detector::report::file_name;
use crate::detector::stress::Error;
use crate::detector::stress::harness::{Expansion, Harness, Launcher, Member, tool};
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::Program;

/// The options of `run` that `list` refuses, or that would change what it prints.
const RUN_FLAGS: [&str; 11] = [
    "--fail-fast",
    "--ff",
    "--hide-progress-bar",
    "--nff",
    "--no-capture",
    "--no-fail-fast",
    "--no-input-handler",
    "--no-output-indent",
    "--no-run",
    "--nocapture",
    "--quiet",
];
const RUN_OPTIONS: [&str; 19] = [
    "--color",
    "--debugger",
    "--failure-output",
    "--final-status-level",
    "--flaky-result",
    "--jobs",
    "--max-fail",
    "--max-progress-running",
    "--message-format",
    "--message-format-version",
    "--no-tests",
    "--retries",
    "--status-level",
    "--stress-count",
    "--stress-duration",
    "--success-output",
    "--test-threads",
    "--tracer",
    "-j",
];

pub struct Nextest;

impl Harness for Nextest {
    fn name(&self) -> &'static str {
        "nextest"
    }

    fn description(&self) -> &'static str {
        "`cargo nextest run`, with each binary's tests in one process"
    }

    fn is_started_by(&self, program: &Program) -> bool {
        subcommand(&program.command.words).is_some()
    }

    fn expand(&self, tool: &Program, launcher: &dyn Launcher) -> Result<Option<Expansion>, Error> {
        let Some(place) = subcommand(&tool.command.words) else { return Ok(None) };
        let mut list = CargoCommand::new(&tool.command);
        list.own.words[place] = "list".to_owned();
        list.own.words.retain(|word| word.strip_prefix("-j").is_none_or(|count| count.parse::<i32>().is_err()));
        let members = test_binaries(&list.without(&RUN_FLAGS, &RUN_OPTIONS), launcher)?;
        let note = "each binary's tests ran in one process, without nextest's retries, test groups and scripts";
        Ok(Some(Expansion { members, notes: vec![note.to_owned()], ..Expansion::default() }))
    }
}

/// The index of the word `run`.
fn subcommand(words: &[String]) -> Option<usize> {
    let mut words = words.iter().take_while(|&word| word != "--").enumerate();
    words.find(|(_, word)| ["cargo", "cargo-nextest"].contains(&file_name(word)))?;
    words.find(|(_, word)| ["nextest", "test", "run"].contains(&word.as_str())).filter(|(_, it)| *it == "nextest")?;
    let (place, word) = words.find(|(_, word)| ["run", "r", "list"].contains(&word.as_str()))?;
    (word != "list").then_some(place)
}

/// What `list --message-format json` prints.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Listed {
    rust_build_meta: BuildMeta,
    rust_suites: BTreeMap<String, Binary>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct BuildMeta {
    target_platform: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Binary {
    binary_path: String,
    #[serde(default)]
    testcases: BTreeMap<String, Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Case {
    ignored: bool,
    filter_match: FilterMatch,
}

#[derive(Deserialize)]
struct FilterMatch {
    status: String,
}

fn test_binaries(list: &CargoCommand, launcher: &dyn Launcher) -> Result<Vec<Member>, Error> {
    // The first run builds the tests where the user can see that.
    tool::run(&list.with(["--list-type=binaries-only"]), Stdio::inherit(), launcher)?;
    let printed = tool::run(&list.with(["--message-format=json", "--color=never"]), Stdio::piped(), launcher)?;
    let Listed { rust_build_meta, rust_suites } = serde_json::from_slice(&printed.stdout).map_err(|why| {
        Error::Command(format!("nextest's list of tests is not in the form that jitsan knows: {why}"))
    })?;
    let runner = quoted_commands(&printed.stderr, "using target runner").into_iter().next().unwrap_or_default();
    let triples = Vec::from_iter(rust_build_meta.target_platform.as_deref().into_iter().chain([arch::TRIPLE]));
    let calls = list.calls(&[], &triples, launcher)?;

    let mut members = Vec::new();
    for (name, Binary { binary_path, mut testcases }) in rust_suites {
        testcases.retain(|_, case| case.filter_match.status == "matches");
        if testcases.is_empty() {
            continue;
        }
        let Some(call) = calls.iter().find(|call| call.words.first() == Some(&binary_path)) else {
            return Err(Error::Command(format!("nextest runs {name} through a runner that jitsan cannot replace")));
        };
        let binary = Invocation { words: vec![binary_path], ..call.clone() }.setting("NEXTEST_TEST_PHASE", "run");
        let binary = binary.with(testcases.values().any(|case| case.ignored).then_some("--include-ignored"));
        let tests = Some(testcases.into_keys().collect());
        members.push(Member { tests, ..Member::new(name, behind(&runner, binary)) });
    }
    Ok(members)
}
