//! `jitsan check`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use jitsan::detector::report::{Interface, TimelineBuilder, html};
use jitsan::detector::stress::test_on;
use jitsan::detector::watch;

use crate::exit::{self, CliError};
use crate::files::{self, seconds};
use crate::recorder::{Recorder, Recording};
use crate::{output, streams};

/// Watch one run of a program, and report what is wrong with its JIT registration.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsan check -- ./backend_tests
  jitsan check --trace run.trace --html run.html --suppressions llvm.supp -- ./backend_tests
  jitsan check --json report.json --require-jit -- python3 -m pytest

Exit status: 66 with an error finding; otherwise the program's own, or 128 + its signal.
67 under --require, 68 under --deny-unchecked, 125 if jitsan failed, 126 and 127 if the
program could not be started.")]
pub struct Arguments {
    /// Also write the report to FILE as JSON.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also write the report to FILE as a web page, with a timeline.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Save every event to FILE, for `jitsan report`.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Leave out the findings that a RULE:PATTERN line of FILE matches.
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,

    /// Exit with 66 on warnings too.
    #[arg(long)]
    deny_warnings: bool,

    /// Exit with 68 if there is no error and something could not be checked.
    #[arg(long)]
    deny_unchecked: bool,

    /// Exit with 67 unless each of these was seen.
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    require: Vec<Interface>,

    /// The same as --require gdb.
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
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    let suppressions = files::suppressions(arguments.suppressions.as_ref())?;
    let inputs = files::named_by(&arguments.command);
    let outputs = [&arguments.json, &arguments.html, &arguments.trace];
    let [json, page, trace] = output::open(outputs, arguments.suppressions.iter().chain(&inputs))?;
    let command: Vec<String> = arguments.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let mut recorder = Recorder::default();
    recorder.timeline = page.is_some().then(|| TimelineBuilder::new(html::ENTRY_LIMIT, test_on));
    recorder.trace_to = trace.map(|trace| (trace, command.clone()));
    let options = watch::Options {
        timeout: arguments.timeout,
        race_budget: Duration::from_millis(arguments.race_budget.into()),
        watchpoints: !arguments.no_watchpoints,
        wait_for_children: arguments.wait_for_children,
        runs_tests: false,
    };
    let Recording { report, timeline, trace } = recorder.record(&arguments.command, &options, suppressions)?;

    // If nobody is reading standard error, the files and the status still count.
    let _ = report.write_text(&mut streams::stderr());
    output::write_json(json, &report).and(output::write(page, |out| report.write_html(&command, &timeline, out)))?;
    trace.map_err(|why| output::cannot_write(&arguments.trace.unwrap_or_default(), why))?;

    let required = arguments.require.into_iter().chain(arguments.require_jit.then_some(Interface::Gdb));
    let lacks_one = exit::lacks_any(&report.seen(), required);
    Ok(match (report.exit_signal, report.exit_code) {
        _ if exit::has_findings(&report, arguments.deny_warnings) => exit::FINDINGS,
        _ if lacks_one => exit::NO_JIT,
        _ if arguments.deny_unchecked && !report.unchecked.is_empty() => exit::UNCHECKED,
        (Some(signal), _) => exit::SIGNAL + signal as u8,
        (None, code) => code.unwrap_or(0) as u8,
    })
}
