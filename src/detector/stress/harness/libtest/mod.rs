//! Rust's libtest. It orders tests only by a seed, so to get an order is to find a seed that gives it.

mod cargo;
mod order;

use std::path::Path;

pub use self::cargo::capture;
use super::{Abilities, Driver, Expansion, Harness, Launcher, Listing, Request, has_text, json_events};
use crate::detector::report::stress::Selection;
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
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

/// How the names of cargo's and rustup's own settings begin, and the one of them that tests commonly need.
const CARGOS_SETTINGS: [&str; 4] = ["CARGO", "RUSTUP_", "RUST_RECURSION_COUNT", "SSL_CERT_"];
const NEEDED_SETTING: &str = "CARGO_MANIFEST_DIR";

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

    fn expand(&self, command: &Invocation, launcher: &dyn Launcher) -> Result<Option<Expansion>, Error> {
        if !cargo::is_test_command(&command.words) {
            return Ok(None);
        }
        let programs = cargo::test_binaries(command, launcher)?;
        Ok(Some(Expansion { programs, note: "doctests are not run, since each has a process to itself" }))
    }

    fn list(&self, command: &Invocation, program: usize, launcher: &dyn Launcher) -> Result<Listing, Error> {
        list(command, program, launcher)
    }

    fn read_line(&self, line: &Line<'_>, progress: &mut Progress) {
        json_events::read_line(line, progress);
    }

    fn test_on<'a>(&self, functions: &[&'a str]) -> Option<&'a str> {
        let harness = functions.iter().position(|name| name.contains("test::__rust_begin_short_backtrace"))?;
        functions[..harness].iter().rev().copied().find(|name| !name.contains("FnOnce") && !name.contains("closure"))
    }

    fn conclude(&self, progress: &mut Progress, _: &Path) {
        progress.excuse_lost_output();
    }
}

struct TestBinary {
    /// The program, and the options that choose no tests by name.
    command: Invocation,
    filters: Vec<String>,
    /// As the user has set it.
    threads: Option<String>,
    knows_shuffle: bool,
}

/// `program` is the index of the test binary among the command's words.
fn list(command: &Invocation, program: usize, launcher: &dyn Launcher) -> Result<Listing, Error> {
    let mut driver = TestBinary {
        command: command.clone(),
        filters: Vec::new(),
        threads: command.variable("RUST_TEST_THREADS"),
        knows_shuffle: false,
    };
    let mut arguments = driver.command.words.split_off((program + 1).min(command.words.len())).into_iter();
    while let Some(word) = arguments.next() {
        let value = WITH_VALUE.contains(&word.as_str()).then(|| arguments.next()).flatten();
        let (name, attached) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        let list = match name {
            "--test-threads" => {
                driver.threads = value.or(attached.map(str::to_owned));
                continue;
            }
            _ if OURS.contains(&name) || name.starts_with("-Z") || name == "--" => continue,
            _ if name == "--skip" || name == "--exact" || !name.starts_with('-') => &mut driver.filters,
            _ => &mut driver.command.words,
        };
        list.extend([word].into_iter().chain(value));
    }

    let listed = launcher.ask(&driver.command.with(&driver.filters).with(["--list", "--format=terse"]))?;
    let listed = String::from_utf8_lossy(&listed);
    let tests: Vec<String> = listed.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect();
    let sample: Vec<&String> = tests.iter().take(16).collect();
    if !sample.is_empty() {
        let predicted = order::shuffled(&sample, 1).into_iter().map(|index| sample[index]);
        driver.knows_shuffle = predicted.eq(&driver.ask_order(&sample, 1, launcher)?);
    }
    let abilities = Abilities { threads: driver.threads.is_none(), ..Abilities::default() };
    Ok(Listing { abilities, ..Listing::new(driver, Some(tests)) })
}

/// The shuffle and the JSON are unstable, but a program that was built on stable Rust can be asked for them all the
/// same.
fn unstable(command: Invocation) -> Invocation {
    const OPTION: &str = "-Zunstable-options";
    let is_new = !command.words.iter().any(|word| word == OPTION);
    command.with(is_new.then_some(OPTION)).setting("RUSTC_BOOTSTRAP", "1")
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

    fn command(&self, run: &Request<'_>) -> Result<Invocation, Error> {
        let command = match run.selection {
            Selection::Only(order) if order.len() == 1 => self.only(&[&order[0]]),
            Selection::Only(order) => {
                let order: Vec<_> = order.iter().collect();
                shuffling(self.only(&order), self.seed_for(&order, run.launcher)?)
            }
            Selection::AllBut(left_out) => {
                // Without `--exact`, a name would also skip the tests that have it in theirs.
                let command = match run.chosen() {
                    None => self.command.with(&self.filters),
                    Some(_) if self.filters.is_empty() => {
                        self.only(&[]).with(left_out.iter().flat_map(|test| ["--skip", test]))
                    }
                    Some(chosen) => self.only(&chosen),
                };
                shuffling(command, run.settings.shuffle_seed)
            }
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
}
