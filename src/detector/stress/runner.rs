//! Starts one watched run of the tests, and sees it to its end.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use procfs::process::{Stat, all_processes};
use tempfile::TempDir;

use super::Error;
use super::follower::OutputReader;
use super::harness::{self, Harness, Launcher, Prepare};
use super::outcome::{Outcome, Watched};
use super::output::{Output, tail_of_log};
use super::progress::Progress;

/// A run that prints more than this is taken to be stuck in a loop.
const LOG_LIMIT: u64 = 1 << 30;

/// How soon the end of a run is noticed, at its start and later on.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_millis(50);

fn new_folder() -> io::Result<(TempDir, Output)> {
    let folder = tempfile::Builder::new().prefix("jitsan-").tempdir()?;
    Output::create(folder.path()).map(|output| (folder, output))
}

/// Starts a command that prints to a run's log. In a group of its own, it does not get the terminal's Ctrl-C, which
/// would look like a crash.
fn start(mut command: Command, folder: &Path) -> io::Result<Child> {
    let inlet = Output::inlet(folder)?;
    command.stdin(Stdio::null()).stdout(inlet.try_clone()?).stderr(inlet).process_group(0).spawn()
}

/// Whether some member of a process group that has been killed may still hold a lock or a port.
fn is_dying(group: Pid) -> bool {
    // Orphans are not ours to wait for, and may stay zombies for ever. One that runs as another user was not killed.
    let is_dying = |member: Stat| {
        member.pgrp == group.as_raw()
            && (member.state != 'Z' || member.num_threads > 1)
            && kill(Pid::from_raw(member.pid), None).is_ok()
    };
    all_processes().into_iter().flatten().any(|process| process.and_then(|it| it.stat()).is_ok_and(is_dying))
}

pub struct Runner {
    /// How long a run may go without a test starting or ending.
    pub timeout: Duration,
    pub suppressions: Option<PathBuf>,
    pub interrupted: Arc<AtomicBool>,
    /// How many runs there have been.
    pub runs: AtomicU64,
}

impl Runner {
    pub(super) fn run(
        &self,
        harness: &'static dyn Harness,
        race_budget_ms: u32,
        prepare: Prepare<'_>,
    ) -> Result<Outcome, Error> {
        if self.is_interrupted() {
            return Err(Error::Interrupted);
        }
        let (folder, output) = new_folder()?;
        let invocation = prepare(folder.path())?;

        // This path leads to the same jitsan even if the tests rebuild it.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("jitsan").arg("__run").arg(folder.path()).arg(race_budget_ms.to_string());
        command.arg(harness.name());
        command.args(self.suppressions.iter().flat_map(|file| ["--suppressions".as_ref(), file.as_os_str()]));
        command.arg("--").args(&invocation.words).envs(invocation.environment).current_dir(&invocation.folder);
        let mut follower = OutputReader::open(harness, folder.path())?;
        let mut child = start(command, folder.path()).map_err(|why| match why.kind() {
            io::ErrorKind::ArgumentListTooLong => Error::TooLong,
            _ => Error::Command(format!("cannot start the tests in {}: {why}", invocation.folder.display())),
        })?;

        let stuck = self.wait(&mut child, &mut follower, &output);
        if !matches!(child.try_wait(), Ok(Some(_))) {
            // It kills the tests and their children, and then reports.
            let _ = kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM);
            while child.try_wait()?.is_none() {
                output.wait(SHORTEST_WAIT);
                // If that fails, `stuck` has the error already.
                let _ = output.drain();
            }
        }
        let stuck = stuck?;
        let progress = follower.finish(&output, folder.path())?;
        let Some(watched) = Watched::load(folder.path())? else {
            let said = tail_of_log(folder.path(), 0..u64::MAX);
            let fallback = || format!("the process that watched the tests ended without a result\n{said}");
            return Err(Error::Command(said.strip_prefix("jitsan: ").map_or_else(fallback, str::to_owned)));
        };
        Ok(Outcome { watched, progress, stuck, discrepancy: None, folder })
    }

    /// The same run with nothing tracing it. It gives `None` unless the run gets to its end and succeeds.
    pub(super) fn run_unwatched(
        &self,
        harness: &'static dyn Harness,
        prepare: Prepare<'_>,
    ) -> Result<Option<Progress>, Error> {
        let (folder, output) = new_folder()?;
        let command = prepare(folder.path())?.to_command();
        let mut follower = OutputReader::open(harness, folder.path())?;
        let mut child = start(command, folder.path())?;
        let waited = self.wait(&mut child, &mut follower, &output);
        // Also if it has ended, since it may have left children.
        let group = Pid::from_raw(child.id().cast_signed());
        while killpg(group, Signal::SIGKILL).is_ok() && is_dying(group) && !self.is_interrupted() {
            thread::sleep(SHORTEST_WAIT);
        }
        let status = child.wait()?;
        let progress = follower.finish(&output, folder.path())?;
        Ok((waited?.is_none() && status.success()).then_some(progress))
    }

    /// Returns when the run has ended, or with the reason to end it.
    fn wait(&self, child: &mut Child, follower: &mut OutputReader, output: &Output) -> Result<Option<String>, Error> {
        let (start, mut latest_step) = (Instant::now(), (0, Instant::now()));
        while child.try_wait()?.is_none() {
            output.wait((start.elapsed() / 16).clamp(SHORTEST_WAIT, LONGEST_WAIT));
            follower.catch_up(output)?;
            if follower.progress.steps != latest_step.0 {
                latest_step = (follower.progress.steps, Instant::now());
            }
            if self.is_interrupted() {
                return Err(Error::Interrupted);
            } else if latest_step.1.elapsed() > self.timeout {
                return Ok(Some(format!("timed out after {} s", self.timeout.as_secs_f64())));
            } else if output.length()? > LOG_LIMIT {
                return Ok(Some("was ended for printing more than 1 GiB".to_owned()));
            }
        }
        Ok(None)
    }
}

impl Launcher for Runner {
    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn launch(&self, prepare: Prepare<'_>) -> Result<Outcome, Error> {
        self.run(harness::UNKNOWN, 0, prepare)
    }
}
