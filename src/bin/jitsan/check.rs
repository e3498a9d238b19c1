//! `jitsan check`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use jitsan::detector::watch;
use nix::unistd::Pid;

use crate::exit::{self, CliError};
use crate::files::{self, process_id, seconds};
use crate::recorder::{Recorder, Recording, Subject};
use crate::reporting::{Naming, Outputs};
use crate::requirements::Demands;
use crate::{output, proxy, streams};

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

    /// Keep watching the processes that outlive the program, until they end too.
    #[arg(long)]
    wait_for_children: bool,

    /// The program and its arguments.
    #[arg(required_unless_present = "pid", trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    match arguments.pid {
        Some(_) => proxy::delegate(std::env::args_os().skip(2))
            .map_err(|why| CliError::own(format!("cannot start the tracer: {why}"))),
        None => watch(arguments),
    }
}

/// `jitsan __attach`: the process that traces under `--pid`.
pub fn attach(proxy: Pid, arguments: Arguments) -> Result<u8, CliError> {
    proxy::depend_on(proxy).map_err(CliError::own)?;
    watch(arguments)
}

fn watch(arguments: Arguments) -> Result<u8, CliError> {
    let suppressions = files::suppressions(arguments.suppressions.as_ref())?;
    let program = arguments.pid.map_or_else(|| arguments.command[0].clone(), files::program_of);
    let inputs =
        files::named_by(if arguments.pid.is_some() { std::slice::from_ref(&program) } else { &arguments.command });
    let naming = Naming::of(&program).with_process(arguments.pid);
    let mut outputs =
        arguments.outputs.open(&arguments.trace, &naming, arguments.suppressions.iter().chain(&inputs))?;
    let trace_path = outputs.trace.as_ref().map(|trace| trace.path.clone()).unwrap_or_default();

    let mut recorder = Recorder::default();
    recorder.timeline = arguments.outputs.timeline();
    recorder.trace_to = outputs.trace.take();
    if arguments.live {
        recorder.checker.go_live(suppressions.clone());
    }
    let options = &watch::Options {
        timeout: arguments.timeout.or(arguments.duration),
        race_budget: Duration::from_millis(arguments.race_budget.into()),
        watchpoints: !arguments.no_watchpoints,
        wait_for_children: arguments.wait_for_children,
        runs_tests: false,
    };
    let subject =
        arguments.pid.map_or(Subject::Command(&arguments.command, options), |it| Subject::Process(it, options));
    let Recording { report, timeline, trace, .. } = recorder.record(subject, suppressions)?;

    // If nobody is reading standard error, the files and the status still count.
    let _ = report.write_text(&mut streams::stderr());
    let refusal = arguments.demands.judge(&report);
    outputs.write_run(&report, &report, &timeline, refusal.as_ref())?;
    trace.map_err(|why| output::cannot_write(&trace_path, why))?;

    Ok(match (refusal, report.exit_signal) {
        _ if exit::has_findings(&report, arguments.outputs.deny_warnings) => exit::FINDINGS,
        (Some(refusal), _) => refusal.status,
        (None, Some(signal)) => exit::SIGNAL + signal as u8,
        (None, None) => report.exit_code.unwrap_or(0) as u8,
    })
}
