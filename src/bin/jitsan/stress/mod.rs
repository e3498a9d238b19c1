//! `jitsan stress` and `jitsan replay`.

mod display;
mod once;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use jitsan::detector::report::stress::{Shard, StressReport};
use jitsan::detector::stress::{self, Error, HARNESSES, Harness, Plan, Runner, Target};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::NamedTempFile;

use self::display::Display;
pub use self::once::{RunArguments, run_once};
use crate::exit::{self, CliError};
use crate::files::{self, seconds};
use crate::reporting::{Naming, Outputs};
use crate::requirements::Requirements;
use crate::saved::read_stress;
use crate::signals;

const DEFAULT_ROUNDS: u64 = 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Run tests back to back in many orders, and shrink a failure to the guilty tests.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsan stress -- cargo test --lib
  jitsan stress --rounds 100 --json stress.json -- ./backend_tests --gtest_filter='Jit*'
  jitsan stress --duration 10m --seed 7 --shard 2/4 --junit stress.xml -- pytest tests
  jitsan stress -- ctest --test-dir build -L jit
  jitsan stress --list 'cat names.txt' -- ./runner {}

Exit status: 66 if a failing order was found, 0 if none was, 67 under --require, 125 if no test
ran or the rounds could not go on, and 130 if it was interrupted before finding one.")]
pub struct Arguments {
    /// How many orders to try, in all shards together [default: 20].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rounds: Option<u64>,

    /// Go on starting rounds for this long.
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,

    /// Decides every order and setting [default: a random one, or 0 with --shard].
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// How many rounds run at once [default: one for each core].
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Run only every Nth round, starting with the Kth.
    #[arg(long, value_name = "K/N", value_parser = shard)]
    shard: Option<(u64, u64)>,

    /// What runs the tests, if that is not found out.
    #[arg(long, value_parser = harness_parser())]
    harness: Option<&'static dyn Harness>,

    /// A shell command that prints one test a line. The word {} in TEST_COMMAND becomes the names, in order.
    #[arg(long, value_name = "COMMAND", conflicts_with = "harness")]
    list: Option<String>,

    /// How many runs may go into shrinking one failure.
    #[arg(long, value_name = "RUNS", default_value_t = 400)]
    shrink_budget: u32,

    #[command(flatten)]
    required: Requirements,

    #[command(flatten)]
    running: Running,

    /// The command that runs the tests, with any filters.
    #[arg(required = true, trailing_var_arg = true, help_heading = None, value_name = "TEST_COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<String>,
}

/// Run the failing orders of a stress report again.
#[derive(clap::Args)]
#[command(after_help = "\
It uses the recorded suppressions, unless it is given others.
It runs the command that the file names, so replay only reports that you trust.

Examples:
  jitsan replay stress.json
  jitsan replay stress.json -- ./build/backend_tests

Exit status: 66 if an order failed again, 0 if none did, and 125 if none could be run
or the harness would not keep to one.")]
pub struct ReplayArguments {
    /// A file from `jitsan stress --json`.
    file: PathBuf,

    #[command(flatten)]
    running: Running,

    /// A command to use in place of the recorded one.
    #[arg(last = true, help_heading = None, value_name = "TEST_COMMAND")]
    command: Vec<String>,
}

#[derive(clap::Args)]
struct Running {
    /// End a run in which no test has started or ended for this long [default: 300, or as recorded].
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// Leave out the findings that a RULE:PATTERN line of FILE matches.
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,

    #[command(flatten)]
    outputs: Outputs,
}

fn harness_parser() -> impl TypedValueParser<Value = &'static dyn Harness> {
    let values = HARNESSES.iter().map(|it| PossibleValue::new(it.name()).aliases(it.aliases()).help(it.description()));
    PossibleValuesParser::new(values).try_map(|name| stress::harness_named(&name).ok_or("there is no such harness"))
}

fn shard(text: &str) -> Result<(u64, u64), &'static str> {
    let parts = text.split_once('/').and_then(|(number, of)| number.parse().ok().zip(of.parse().ok()));
    parts.filter(|&(number, of)| (1..=of).contains(&number)).ok_or("expected K/N with K from 1 to N, such as 2/4")
}

impl Running {
    fn runner(&self, usual_timeout: Duration) -> Result<Runner, CliError> {
        // Read now, so that a bad line is reported once. Each run reads it again, perhaps in another folder.
        files::suppressions(self.suppressions.as_ref())?;
        let suppressions = self.suppressions.as_ref().map(std::path::absolute).transpose().map_err(CliError::own)?;
        let interrupted = Arc::default();
        let is_under_nohup = signals::is_ignored(SIGHUP);
        for signal in [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup).then_some(SIGHUP)) {
            signal_hook::flag::register(signal, Arc::clone(&interrupted)).map_err(CliError::own)?;
        }
        Ok(Runner { timeout: self.timeout.unwrap_or(usual_timeout), suppressions, interrupted, runs: 0.into() })
    }
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        let status = if matches!(error, Error::Interrupted) { exit::INTERRUPTED } else { exit::OWN_FAILURE };
        Self { status, message: error.to_string() }
    }
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    let runner = arguments.running.runner(DEFAULT_TIMEOUT)?;
    let inputs = files::named_by(&arguments.command);
    let outputs = arguments.running.outputs.open(
        &None,
        &Naming::of(&arguments.command[0]),
        arguments.running.suppressions.iter().chain(&inputs),
    )?;
    // Shards must agree. A short seed is easy to type, and fits any reader of JSON.
    let fresh = || if arguments.shard.is_some() { 0 } else { RandomState::new().hash_one(()) % 1_000_000_000 };
    let (number, of) = arguments.shard.unwrap_or((1, 1));
    let plan = Plan {
        target: Target { command: arguments.command, harness: arguments.harness, list: arguments.list },
        shard: Shard { seed: arguments.seed.unwrap_or_else(fresh), number, of },
        rounds: arguments.rounds.unwrap_or(if arguments.duration.is_some() { u64::MAX } else { DEFAULT_ROUNDS }),
        duration: arguments.duration,
        jobs: arguments.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from),
        shrink_budget: arguments.shrink_budget,
    };
    let display = Display::new(Some(&plan));
    let report = stress::stress(&plan, &runner, &|update| display.show(update))?;
    drop(display);
    let status = outputs.write_stress(&report)?;
    Ok(if status == 0 && arguments.required.complain(&report.counts).is_some() { exit::NO_JIT } else { status })
}

fn recorded_suppressions(saved: &StressReport) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    saved.suppressions.iter().try_for_each(|line| writeln!(file, "{}", line.text)).map(|()| file)
}

pub fn replay(ReplayArguments { file, mut running, command }: ReplayArguments) -> Result<u8, CliError> {
    let saved = read_stress(&file)?;
    if saved.failures.is_empty() {
        return Err(CliError::own(format!("no test ran: {} has no failure to replay", file.display())));
    }
    let uses_recorded = running.suppressions.is_none() && !saved.suppressions.is_empty();
    let recorded = uses_recorded.then(|| recorded_suppressions(&saved)).transpose().map_err(CliError::own)?;
    running.suppressions = running.suppressions.or(recorded.as_ref().map(|file| file.path().to_owned()));
    let runner = running.runner(Duration::try_from_secs_f64(saved.timeout_seconds).unwrap_or(DEFAULT_TIMEOUT))?;
    let inputs = files::named_by(if command.is_empty() { &saved.command } else { &command });
    let outputs =
        running.outputs.open(&None, &Naming::of(&file), running.suppressions.iter().chain([&file]).chain(&inputs))?;
    let display = Display::new(None);
    let report =
        stress::replay(&saved, Some(&command[..]).filter(|it| !it.is_empty()), &runner, &|it| display.show(it))?;
    drop(display);
    outputs.write_stress(&report)
}
