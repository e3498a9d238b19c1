//! `jitsan __run`: one watched run of the tests, for `stress`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use jitsan::detector::report::TimelineBuilder;
use jitsan::detector::stress::{Attribution, Watched, harness_named};
use jitsan::detector::watch;
use nix::sys::prctl;
use nix::sys::signal::Signal;

use crate::exit::CliError;
use crate::files;
use crate::recorder::{Recorder, Recording, Subject};

/// A stress report keeps the timeline of each failure, which after shrinking is short.
const TIMELINE_LIMIT: usize = 2000;

#[derive(clap::Args)]
pub struct RunArguments {
    folder: PathBuf,
    race_budget_ms: u64,
    harness: String,
    #[arg(long)]
    suppressions: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run_once(arguments: RunArguments) -> Result<u8, CliError> {
    // If `stress` is killed, so is this process, and with it all that it traces.
    prctl::set_pdeathsig(Signal::SIGKILL).map_err(CliError::own)?;
    let harness = harness_named(&arguments.harness).ok_or(CliError::own("there is no such harness"))?;
    let mut recorder = Recorder::default();
    recorder.attribution = Some(Attribution::new(harness, &arguments.folder).map_err(CliError::own)?);
    recorder.checker.name_leaking_tests();
    let timeline = recorder.timeline.insert(TimelineBuilder::new(TIMELINE_LIMIT));
    if harness.reader().is_none() {
        timeline.take_tests_from_stacks();
    }
    let race_budget = Duration::from_millis(arguments.race_budget_ms);
    let options = watch::Options {
        race_budget,
        watchpoints: true,
        sample_rate: watch::SampleRate::Adaptive,
        runs_tests: true,
        ..watch::Options::default()
    };
    let suppressions = files::suppressions(arguments.suppressions.as_ref())?;
    let Recording { report, timeline, .. } =
        recorder.record(Subject::Command(&mut watch::Host::alone()?, &arguments.command, &options), suppressions)?;
    Watched { report, timeline }.save(&arguments.folder).map(|()| 0).map_err(CliError::own)
}
