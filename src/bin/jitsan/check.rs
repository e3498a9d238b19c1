//! `jitsan check`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use jitsan::detector::check::{Pattern, Suppressions};
use jitsan::detector::trace::Manner;
use jitsan::detector::watch::{self, Host, SampleRate};
use nix::unistd::Pid;

use crate::exit::{self, CliError};
use crate::files::{self, process_id, seconds};
use crate::recorder::{Recorder, Recording, Subject, in_tracer};
use crate::reporting::{Naming, OpenOutputs, Outputs};
use crate::requirements::Demands;
use crate::{output, streams};

/// Watch one run of a program, or a running process, and report what is wrong with its JIT registration.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsan check -- ./backend_tests
  jitsan check --trace run.trace --html run.html --suppressions llvm.supp -- ./backend_tests
  jitsan check --json report.json --require-jit -- python3 -m pytest
  jitsan check --pid 4242 --duration 10m --live

Exit status: 66 with an error finding; otherwise the program's own, or 128 + its signal.
67 under --require, 68 under --deny-unchecked, 125 if jitsan failed, 126 and 127 if the
program could not be started.")]
pub struct Arguments {
    /// Attach to this process instead of starting one. It goes on when jitsan detaches, at Ctrl-C or SIGTERM.
    #[arg(long, value_parser = process_id, conflicts_with_all = ["command", "timeout"])]
    pid: Option<Pid>,

    /// Detach after this long.
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "pid", conflicts_with = "command")]
    duration: Option<Duration>,

    /// Also print each new finding as it is made.
    #[arg(long)]
    live: bool,

    /// Save every event to FILE, for `jitsan report`.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Leave out the findings that a RULE:PATTERN line of FILE matches.
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,

    #[command(flatten)]
    demands: Demands,

    /// Kill the program after this long, and report what was found with each thread's stack.
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// How long threads may be held to prove races, on top of a tenth of the run. 0 turns that off.
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 300)]
    race_budget: u32,

    /// Do not use hardware watchpoints.
    #[arg(long)]
    no_watchpoints: bool,

    /// How often running threads are sampled; 0 turns sampling off. By default 1000 at first, falling to 100.
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(..=10_000))]
    sample_rate: Option<u32>,

    /// Keep watching the processes that outlive the program, until they end too.
    #[arg(long)]
    wait_for_children: bool,

    /// Start the programs whose paths match, but do not watch them or their children. `*` stands for any text, and `^`
    /// and `$` for the ends of the path or of the file's name.
    #[arg(long, value_name = "PATTERN", value_parser = pattern, value_delimiter = ',')]
    skip_children: Vec<Pattern>,

    /// The program and its arguments.
    #[arg(required_unless_present = "pid", trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    outputs: Outputs,
}

fn pattern(text: &str) -> Result<Pattern, &'static str> {
    Pattern::new(text.trim()).ok_or("the pattern is empty; * matches everything")
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    let suppressions = files::suppressions(arguments.suppressions.as_ref())?;
    let program = arguments.pid.map_or_else(|| arguments.command[0].clone(), files::program_of);
    let inputs =
        files::named_by(if arguments.pid.is_some() { std::slice::from_ref(&program) } else { &arguments.command });
    let naming = Naming::of(&program).with_process(arguments.pid);
    let outputs = arguments.outputs.open(&arguments.trace, &naming, arguments.suppressions.iter().chain(&inputs))?;
    let manner = if arguments.pid.is_some() { Manner::Attached } else { Manner::Started };
    in_tracer(manner, |host| watch(host, arguments, suppressions, outputs))
}

fn watch(
    host: &mut Host,
    arguments: Arguments,
    suppressions: Suppressions,
    mut outputs: OpenOutputs,
) -> Result<u8, CliError> {
    let trace_path = outputs.trace.as_ref().map(|trace| trace.path.clone()).unwrap_or_default();

    let mut recorder = Recorder::default();
    recorder.timeline = arguments.outputs.timeline();
    recorder.trace_to = outputs.trace.take();
    if arguments.live {
        recorder.checker.go_live(suppressions.clone());
    }
    let (skipped, skips_any) = (arguments.skip_children.clone(), !arguments.skip_children.is_empty());
    let skips: watch::Skips =
        Box::new(move |path| skipped.iter().any(|pattern| pattern.fits_path(&path.to_string_lossy())));
    let options = &watch::Options {
        timeout: arguments.timeout.or(arguments.duration),
        race_budget: Duration::from_millis(arguments.race_budget.into()),
        watchpoints: !arguments.no_watchpoints,
        sample_rate: match arguments.sample_rate {
            None => SampleRate::Adaptive,
            Some(0) => SampleRate::Off,
            Some(hertz) => SampleRate::Every(Duration::from_secs(1) / hertz),
        },
        wait_for_children: arguments.wait_for_children,
        skips: skips_any.then_some(skips),
        runs_tests: false,
    };
    let subject = match arguments.pid {
        Some(process) => Subject::Process(host, process, options),
        None => Subject::Command(host, &arguments.command, options),
    };
    let Recording { report, timeline, trace, .. } = recorder.record(subject, suppressions)?;

    // If nobody is reading standard error, the files and the status still count.
    let _ = report.write_text(&mut streams::stderr());
    let refusal = arguments.demands.judge(&report);
    outputs.write_run(&report, &report, &timeline, refusal.as_ref())?;
    trace.map_err(|why| output::cannot_write(&trace_path, why))?;

    Ok(match (refusal, report.exit_signal) {
        _ if exit::has_findings(&report, arguments.outputs.deny_warnings) => exit::FINDINGS,
        _ if report.incomplete.is_some() => exit::OWN_FAILURE,
        (Some(refusal), _) => refusal.status,
        (None, Some(signal)) => exit::SIGNAL + signal as u8,
        (None, None) => report.exit_code.unwrap_or(0) as u8,
    })
}
