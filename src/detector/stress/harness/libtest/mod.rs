//! Rust's libtest. It orders tests only by a seed, so to get an order is to find a seed that gives it.

mod cargo;
mod nextest;
mod order;
mod target_runner;

use std::collections::HashSet;
use std::path::Path;

pub use self::nextest::Nextest;
use super::{Driver, Expansion, Harness, Inquiry, Launcher, Listing, Order, Reader, Request, has_text, json_events};
use crate::detector::report::stress::Selection;
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::program::{Argument, Program};
use crate::detector::stress::progress::{Line, Progress};

/// The options that take the next word as their value.
const WITH_VALUE: [&str; 7] = ["--color", "--format", "--logfile", "--shuffle-seed", "--skip", "--test-threads", "-Z"];
/// Those that we set ourselves, or that change only what is printed.
const OURS: [&str; 9] = [
    "--color",
    "--format",
    "--list",
    "--quiet",
    "-q",
    "--show-output",
    "--shuffle",
    "--shuffle-seed",
    "--test-threads",
];

/// How the names of cargo's, nextest's and rustup's own settings begin, and the one of them that tests commonly need.
const CARGOS_SETTINGS: [&str; 5] = ["CARGO", "NEXTEST", "RUSTUP_", "RUST_RECURSION_COUNT", "SSL_CERT_"];
const NEEDED_SETTING: &str = "CARGO_MANIFEST_DIR";

/// With any value in this variable, libtest takes its unstable options.
const BOOTSTRAP: &str = "RUSTC_BOOTSTRAP";

/// How many seeds are tried by running the program, if its shuffle is not the one that we know.
const SEEDS_TO_ASK: u64 = 200;

pub struct Libtest;

impl Harness for Libtest {
    fn name(&self) -> &'static str {
        "libtest"
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["cargo", "rust"]
    }

    fn description(&self) -> &'static str {
        "Rust's, as a test binary or as `cargo test`"
    }

    fn is_built_into(&self, program: &[u8]) -> bool {
        has_text(program, "RUST_TEST_ SHUFFLE_SEED")
    }

    fn is_started_by(&self, program: &Program) -> bool {
        cargo::is_test_command(&program.command.words)
    }

    fn expand(&self, tool: &Program, launcher: &dyn Launcher) -> Result<Option<Expansion>, Error> {
        if !self.is_started_by(tool) {
            return Ok(None);
        }
        let notes = vec!["doctests are not run, since each has a process to itself".to_owned()];
        Ok(Some(Expansion { members: cargo::test_binaries(&tool.command, launcher)?, notes, ..Expansion::default() }))
    }

    fn list(&self, inquiry: &Inquiry<'_>) -> Result<Listing, Error> {
        list(inquiry.program, inquiry.launcher)
    }

    fn reader(&self) -> Option<Box<dyn Reader>> {
        Some(Box::new(SharedOutput))
    }
}

/// Reads events that are printed among the tests' own output.
struct SharedOutput;

impl Reader for SharedOutput {
    fn read_line(&mut self, line: &Line<'_>, progress: &mut Progress) {
        json_events::read_line(line, progress);
    }

    /// If the suite has got to its end, a test that seems to be running has only had its line garbled.
    fn conclude(&mut self, progress: &mut Progress, _: &Path) {
        if progress.finished {
            progress.running.clear();
        }
    }
}

struct TestBinary {
    /// The program, and the options that choose no tests by name.
    command: Invocation,
    filters: Vec<String>,
    /// The tests that those filters allow.
    listed: Vec<String>,
    /// As the user has set it.
    threads: Option<String>,
    knows_shuffle: bool,
}

fn list(program: &Program, launcher: &dyn Launcher) -> Result<Listing, Error> {
    let arguments = program.arguments(&WITH_VALUE);
    let is_filter = |argument: &Argument<'_>| ["", "--skip", "--exact"].contains(&argument.name);
    let is_ours = |Argument { name, .. }: &Argument<'_>| OURS.contains(name) || name.starts_with("-Z") || *name == "--";
    let command = program.without(&WITH_VALUE, |argument| is_filter(argument) || is_ours(argument)).command;
    let filters = Vec::from_iter(arguments.iter().filter(|it| is_filter(it)).flat_map(|it| it.words).cloned());
    let threads = arguments.iter().rfind(|it| it.name == "--test-threads").and_then(|it| it.value);
    let threads = threads.map(str::to_owned).or(command.variable("RUST_TEST_THREADS"));

    let listed = launcher.ask(&command.with(&filters).with(["--list", "--format=terse"]))?;
    let listed = String::from_utf8_lossy(&listed);
    // A benchmark runs once, as a test.
    let named = |kinds: &[&str]| {
        let lines = listed.lines().filter_map(|line| line.rsplit_once(": "));
        Vec::from_iter(lines.filter(|(_, kind)| kinds.contains(kind)).map(|(name, _)| name.to_owned()))
    };
    let (tests, without_benchmarks) = (named(&["test", "benchmark"]), named(&["test"]));
    let mut driver = TestBinary { command, filters, listed: tests.clone(), threads, knows_shuffle: false };
    let sample: Vec<&String> = without_benchmarks.iter().take(16).collect();
    if !sample.is_empty() {
        let predicted = order::shuffled(&sample, 1).into_iter().map(|index| sample[index]);
        driver.knows_shuffle = predicted.eq(&driver.ask_order(&sample, 1, launcher)?);
    }
    let chooses_threads = driver.threads.is_none();
    let mut listing = Listing::new(driver, Some(tests), Order::BySeed { parts: 1 });
    listing.abilities.threads = chooses_threads;
    Ok(listing)
}

/// The shuffle and the JSON are unstable, but a program that was built on stable Rust can be asked for them all the
/// same. rustc and cargo take `0` for the name of some other crate, so they stay stable if a test runs them.
fn unstable(command: Invocation) -> Invocation {
    const OPTION: &str = "-Zunstable-options";
    let command = command.with((!command.words.iter().any(|word| word == OPTION)).then_some(OPTION));
    if command.variable(BOOTSTRAP).is_some() { command } else { command.setting(BOOTSTRAP, "0") }
}

fn shuffling(command: Invocation, seed: u64) -> Invocation {
    unstable(command).with([format!("--shuffle-seed={seed}")])
}

impl TestBinary {
    fn only(&self, tests: &[&String]) -> Invocation {
        self.command.with(["--exact"]).with(tests.iter().copied())
    }

    /// With `--bench`, tests are named in their order and not run.
    fn ask_order(&self, tests: &[&String], seed: u64, launcher: &dyn Launcher) -> Result<Vec<String>, Error> {
        let mut command = shuffling(self.only(tests), seed).with(["--bench", "--test-threads=1", "--format=json"]);
        command.words.retain(|word| word != "--test");
        let log = launcher.ask(&command)?;
        let lines = log.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<serde_json::Value>);
        let started = lines.filter(|line| line["event"] == "started");
        Ok(started.filter_map(|line| line["name"].as_str().map(str::to_owned)).collect())
    }

    fn seed_for(&self, order: &[&String], launcher: &dyn Launcher) -> Result<u64, Error> {
        if self.knows_shuffle {
            return Ok(order::seed_for(order));
        }
        let mut best = (0, 0);
        for seed in 0..SEEDS_TO_ASK {
            let found = self.ask_order(order, seed, launcher)?;
            let agreeing = found.iter().rev().zip(order.iter().rev()).take_while(|(found, wanted)| found == *wanted);
            best = best.max((agreeing.count(), seed));
            if best.0 == order.len() {
                break;
            }
        }
        Ok(best.1)
    }

    /// The shortest command that has a round's tests.
    fn choosing(&self, run: &Request<'_>) -> Invocation {
        match run.chosen() {
            None => self.command.with(&self.filters),
            Some(chosen) if self.filters.is_empty() && chosen.len() > self.listed.len() / 2 => {
                let chosen: HashSet<_> = chosen.iter().copied().collect();
                let others = self.listed.iter().filter(|test| !chosen.contains(test));
                // Without `--exact`, a name would also skip the tests that have it in theirs.
                self.only(&[]).with(others.flat_map(|test| ["--skip", test]))
            }
            Some(chosen) => self.only(chosen),
        }
    }

    fn command(&self, run: &Request<'_>) -> Result<Invocation, Error> {
        let command = match (run.selection, run.shuffle()) {
            (Selection::Only(_), _) if run.tests.len() == 1 => self.only(&run.tests),
            (Selection::Only(_), _) => shuffling(self.only(&run.tests), self.seed_for(&run.tests, run.launcher)?),
            (Selection::AllBut(_), Some(seed)) => shuffling(self.choosing(run), seed),
            (Selection::AllBut(_), None) => self.choosing(run),
        };
        Ok(command
            .with([format!("--test-threads={}", self.threads.clone().unwrap_or(run.settings.threads.to_string()))]))
    }
}

impl Driver for TestBinary {
    fn arrange(&self, run: &Request<'_>, _: &Path) -> Result<Invocation, Error> {
        Ok(unstable(self.command(run)?).with(["--format=json"]))
    }

    fn plain(&self, run: &Request<'_>) -> Option<Invocation> {
        let mut command = self.command(run).ok()?;
        let is_cargos = |name: &str| CARGOS_SETTINGS.iter().any(|start| name.starts_with(start));
        command.environment.retain(|(name, _)| name == NEEDED_SETTING || !is_cargos(name));
        Some(command)
    }

    fn without_our_variable(&self, run: &Request<'_>) -> Option<(&'static str, Invocation)> {
        let is_ours = self.command.variable(BOOTSTRAP).is_none();
        (is_ours && run.tests.len() == 1).then(|| (BOOTSTRAP, self.only(&run.tests)))
    }
}

#[test]
fn a_test_whose_line_is_garbled_is_excused_only_if_the_suite_ends() {
    let read = |lines: &[&str]| {
        let mut progress = Progress::default();
        for text in lines {
            SharedOutput.read_line(&Line { text: text.as_bytes(), in_log: None }, &mut progress);
        }
        SharedOutput.conclude(&mut progress, Path::new(""));
        (progress.running.len(), progress.tests[0].end)
    };
    let started = r#"unended output{ "type": "test", "event": "started", "name": "a" }"#;
    let passed = r#"{ "type": "test", "name": "a", "event": "ok" }"#;
    let garbled = r#"{ "type": "test", "name": "a", "eve another thread's output nt": "ok" }"#;
    assert_eq!(read(&[started, passed]), (0, Some(crate::detector::stress::progress::End::Passed)));
    assert_eq!(read(&[started, garbled]), (1, None));
    assert_eq!(read(&[started, garbled, r#"{ "type": "suite", "event": "ok" }"#]), (0, None));
}
