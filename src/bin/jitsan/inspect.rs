//! `jitsan inspect`.

use std::path::PathBuf;

use jitsan::detector::check::Suppressions;
use jitsan::detector::report::{Inspection, Listing};
use jitsan::detector::trace::Manner;
use nix::unistd::Pid;

use crate::exit::{self, CliError};
use crate::files::{self, process_id};
use crate::recorder::{Recorder, Recording, Subject, in_tracer};
use crate::reporting::{Naming, OpenOutputs, Outputs};
use crate::requirements::Demands;
use crate::streams;

/// List the JIT code of a running process or a core file, and report what one look proves.
#[derive(clap::Args)]
#[command(after_help = "\
A process is stopped for the look, and nothing in it is changed.

Examples:
  jitsan inspect --pid 4242
  jitsan inspect --core core.4242 --stacks --json core.json

Exit status: 66 with an error finding, 67 under --require, 68 under --deny-unchecked, 125 if the
process or the core could not be read whole, and otherwise 0.")]
pub struct Arguments {
    /// The process to look at.
    #[arg(long, value_parser = process_id, required_unless_present = "core", conflicts_with = "core")]
    pid: Option<Pid>,

    /// A core file from the kernel or from gcore. Files that have moved are looked for beside it.
    #[arg(long, value_name = "FILE")]
    core: Option<PathBuf>,

    /// Also print every thread's stack, with its JIT frames named.
    #[arg(long)]
    stacks: bool,

    /// Leave out the findings that a RULE:PATTERN line of FILE matches.
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,

    #[command(flatten)]
    demands: Demands,

    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(arguments: Arguments) -> Result<u8, CliError> {
    let suppressions = files::suppressions(arguments.suppressions.as_ref())?;
    let file = arguments.pid.map(|pid| files::program_of(pid).into()).or(arguments.core.clone()).unwrap_or_default();
    let naming = Naming::of(&file).with_process(arguments.pid);
    let outputs = arguments.outputs.open(&None, &naming, arguments.suppressions.iter().chain([&file]))?;

    match arguments.pid {
        Some(process) => in_tracer(Manner::Inspected, |host| {
            look(Subject::LookAtProcess(host, process), &arguments, suppressions, outputs)
        }),
        None => look(Subject::Core(&file), &arguments, suppressions, outputs),
    }
}

fn look(
    subject: Subject<'_>,
    arguments: &Arguments,
    suppressions: Suppressions,
    outputs: OpenOutputs,
) -> Result<u8, CliError> {
    let mut recorder = Recorder::default();
    recorder.listing = Some(Listing::default());
    recorder.timeline = arguments.outputs.timeline();

    let Recording { mut report, timeline, listing, .. } = recorder.record(subject, suppressions)?;
    report.threads.retain(|_| arguments.stacks);

    // If nobody is reading, the files and the status still count.
    let _ = listing.write_text(&mut streams::stderr()).and_then(|()| report.write_text(&mut streams::stderr()));
    let refusal = arguments.demands.judge(&report);
    outputs.write_run(&report, &Inspection { report: &report, listing: &listing }, &timeline, refusal.as_ref())?;

    Ok(if exit::has_findings(&report, arguments.outputs.deny_warnings) {
        exit::FINDINGS
    } else if report.incomplete.is_some() {
        exit::OWN_FAILURE
    } else {
        refusal.map_or(0, |refusal| refusal.status)
    })
}
