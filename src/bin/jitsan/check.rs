//! `jitsan check`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jitsan::check::{Checker, Severity};
use jitsan::report::Report;
use jitsan::symbolize::{Binaries, Symbolizer};
use jitsan::trace::Exit;
use jitsan::watch;

use crate::exit::{self, Failure};

/// Watch one run of a program, and report what is wrong with its JIT registration.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsan check -- ./backend_tests
  jitsan check --json report.json --require-jit -- python3 -m pytest

Exit status: 66 with an error finding; otherwise the program's own, or 128 + its signal.
67 under --require-jit, 125 if jitsan failed, 126 and 127 if the program could not be started.")]
pub struct Arguments {
    /// Also write the report to FILE as JSON.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Exit with 66 on warnings too.
    #[arg(long)]
    deny_warnings: bool,

    /// Exit with 67 if no JIT was seen.
    #[arg(long)]
    require_jit: bool,

    /// Kill the program after this long, and report what was found.
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// How long threads may be held to prove races, on top of a tenth of the run. 0 turns that off.
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 300)]
    race_budget: u32,

    /// Do not use hardware watchpoints.
    #[arg(long)]
    no_watchpoints: bool,

    /// Keep watching the processes that outlive the program, until they end too.
    #[arg(long)]
    wait_for_children: bool,

    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number of seconds above 0, such as 30 or 0.5")
}

pub fn run(arguments: Arguments) -> Result<u8, Failure> {
    let cannot_write = |path: &Path, why: io::Error| Failure::own(format!("cannot write {}: {why}", path.display()));
    // Made first, so that a wrong path does not cost a long run.
    let json = match &arguments.json {
        Some(path) => Some((File::create(path).map_err(|why| cannot_write(path, why))?, path)),
        None => None,
    };
    let options = watch::Options {
        timeout: arguments.timeout,
        race_budget: Duration::from_millis(arguments.race_budget.into()),
        watchpoints: !arguments.no_watchpoints,
        wait_for_children: arguments.wait_for_children,
    };

    let (mut binaries, mut checker) = (Binaries::default(), Checker::default());
    let run = watch::watch(&arguments.command, &options, &mut binaries, &mut |event| checker.observe(event))?;
    let verdict = checker.finish();
    let report = Report::new(&verdict, &run, &mut Symbolizer::new(&binaries));

    // If nobody is reading standard error, the JSON file and the status still count.
    let _ = report.write_text(&mut anstream::stderr().lock());
    if let Some((file, path)) = json {
        write_json(file, &report).map_err(|why| cannot_write(path, why))?;
    }

    Ok(match run.exit {
        _ if verdict.has(Severity::Error) || (arguments.deny_warnings && verdict.has(Severity::Warning)) => {
            exit::FINDINGS
        }
        _ if arguments.require_jit && !verdict.saw_jit() => exit::NO_JIT,
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => exit::SIGNAL + signal as u8,
    })
}

fn write_json(file: File, report: &Report) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    serde_json::to_writer_pretty(&mut out, report)?;
    writeln!(out)?;
    out.flush()
}

impl From<watch::Error> for Failure {
    fn from(error: watch::Error) -> Self {
        let status = match &error {
            watch::Error::Exec { cause, .. } if cause.kind() == io::ErrorKind::NotFound => exit::NOT_FOUND,
            watch::Error::Exec { .. } => exit::CANNOT_RUN,
            _ => exit::OWN_FAILURE,
        };
        Self { status, message: error.to_string() }
    }
}
