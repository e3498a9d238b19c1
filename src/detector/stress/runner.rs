//! Starts one watched run of the tests, and sees it to its end.

use std::env;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::Error;
use super::output::{LOG, Output, tail_of_log};
use super::progress::{End, GTEST_RUNNING, PYTEST_EVENTS, Progress};
use crate::detector::report::stress::Harness;
use crate::detector::report::{Report, Timeline};

/// A run that prints more than this is taken to be stuck in a loop.
const LOG_LIMIT: u64 = 1 << 30;

/// How soon the end of a run is noticed, at its start and later on.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_millis(50);

const RESULT: &str = "result.json";

/// What `jitsan __run` leaves behind.
#[derive(Serialize, Deserialize)]
pub struct Watched {
    pub report: Report,
    pub timeline: Timeline,
}

impl Watched {
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join(RESULT), serde_json::to_vec(self)?)
    }
}

/// A command line with all that it needs around it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Invocation {
    pub words: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub folder: PathBuf,
}

impl Invocation {
    pub fn with(&self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut longer = self.clone();
        longer.words.extend(words.into_iter().map(Into::into));
        longer
    }

    pub fn setting(mut self, name: &str, value: impl Into<String>) -> Self {
        self.environment.retain(|(other, _)| other != name);
        self.environment.push((name.to_owned(), value.into()));
        self
    }

    /// The value that the program will see, also if an `env` in the command sets it.
    pub fn variable(&self, name: &str) -> Option<String> {
        let in_words = self.words.iter().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let own = self.environment.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str());
        in_words.or(own).map(str::to_owned).or(env::var(name).ok())
    }

    /// Adds to the end of a list with colons, such as `GLIBC_TUNABLES`.
    pub fn extending(self, name: &str, more: &str) -> Self {
        let before = self.variable(name).filter(|before| !before.is_empty());
        self.setting(name, before.map_or(more.to_owned(), |before| format!("{before}:{more}")))
    }

    /// As a line for a shell that is in `here`.
    pub fn for_shell(&self, here: &Path) -> Option<String> {
        let quote = |word: &str| shlex::try_quote(word).ok().map(String::from);
        let mut parts = Vec::new();
        if self.folder != here {
            parts.push(format!("cd {} &&", quote(self.folder.to_str()?)?));
        }
        for (name, value) in &self.environment {
            parts.push(format!("{name}={}", quote(value)?));
        }
        for (index, word) in self.words.iter().enumerate() {
            // After the first word an `=` means nothing, and options read better bare.
            let is_plain = index > 0 && word.split('=').all(|part| quote(part).as_deref() == Some(part));
            parts.push(if is_plain { word.clone() } else { quote(word)? });
        }
        Some(parts.join(" "))
    }
}

/// A run that has ended.
pub(super) struct Outcome {
    pub watched: Watched,
    pub progress: Progress,
    /// Why it was ended for making no progress, if it was.
    pub stuck: Option<String>,
    pub folder: TempDir,
}

impl Outcome {
    pub fn log(&self) -> io::Result<Vec<u8>> {
        fs::read(self.folder.path().join(LOG))
    }

    pub fn tail(&self, part: Range<u64>) -> String {
        tail_of_log(self.folder.path(), part)
    }
}

fn new_folder() -> io::Result<(TempDir, Output)> {
    let folder = tempfile::Builder::new().prefix("jitsan-").tempdir()?;
    File::create(folder.path().join(PYTEST_EVENTS))?;
    Output::create(folder.path()).map(|output| (folder, output))
}

/// Starts a command that prints to a run's log. In a group of its own, it does not get the terminal's Ctrl-C, which
/// would look like a crash.
fn start(mut command: Command, folder: &Path) -> io::Result<Child> {
    let inlet = Output::inlet(folder)?;
    command.stdin(Stdio::null()).stdout(inlet.try_clone()?).stderr(inlet).process_group(0).spawn()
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
    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// `prepare` may put files in the run's own folder.
    pub(super) fn run(
        &self,
        harness: Harness,
        race_budget_ms: u32,
        prepare: impl FnOnce(&Path) -> Result<Invocation, Error>,
    ) -> Result<Outcome, Error> {
        if self.is_interrupted() {
            return Err(Error::Interrupted);
        }
        let (folder, output) = new_folder()?;
        // LeakSanitizer cannot work under ptrace, and would fail every run.
        let invocation = ["ASAN_OPTIONS", "LSAN_OPTIONS"]
            .iter()
            .fold(prepare(folder.path())?, |invocation, name| invocation.extending(name, "detect_leaks=0"));

        // This path leads to the same jitsan even if the tests rebuild it.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("jitsan").arg("__run").arg(folder.path()).arg(race_budget_ms.to_string());
        command.args(harness.to_possible_value().iter().map(|name| name.get_name()));
        command.args(self.suppressions.iter().flat_map(|file| ["--suppressions".as_ref(), file.as_os_str()]));
        command.arg("--").args(&invocation.words).envs(invocation.environment).current_dir(&invocation.folder);
        let mut progress = Progress::open(harness, folder.path())?;
        let mut child = start(command, folder.path()).map_err(|why| match why.kind() {
            io::ErrorKind::ArgumentListTooLong => Error::TooLong,
            _ => Error::Command(format!("cannot start the tests in {}: {why}", invocation.folder.display())),
        })?;

        let stuck = self.wait(&mut child, &mut progress, &output);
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
        progress.catch_up(&output)?;
        progress.finished |= harness == Harness::Gtest && !folder.path().join(GTEST_RUNNING).exists();
        let Ok(result) = File::open(folder.path().join(RESULT)) else {
            let said = tail_of_log(folder.path(), 0..u64::MAX);
            let fallback = || format!("the process that watched the tests ended without a result\n{said}");
            return Err(Error::Command(said.strip_prefix("jitsan: ").map_or_else(fallback, str::to_owned)));
        };
        let watched = serde_json::from_reader(BufReader::new(result)).map_err(io::Error::from)?;
        Ok(Outcome { watched, progress, stuck, folder })
    }

    /// Whether the same run gets to its end and succeeds when nothing traces it.
    pub(super) fn passes_unwatched(
        &self,
        harness: Harness,
        prepare: impl FnOnce(&Path) -> Result<Invocation, Error>,
    ) -> Result<bool, Error> {
        let (folder, output) = new_folder()?;
        let Invocation { words, environment, folder: place } = prepare(folder.path())?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(environment).current_dir(place);
        let mut progress = Progress::open(harness, folder.path())?;
        let mut child = start(command, folder.path())?;
        let waited = self.wait(&mut child, &mut progress, &output);
        // Also if it has ended, since it may have left children.
        let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        let status = child.wait()?;
        progress.catch_up(&output)?;
        let has_passed = harness == Harness::Command || progress.tests.iter().any(|test| test.end == Some(End::Passed));
        Ok(waited?.is_none() && status.success() && has_passed)
    }

    /// Returns when the run has ended, or with the reason to end it.
    fn wait(&self, child: &mut Child, progress: &mut Progress, output: &Output) -> Result<Option<String>, Error> {
        let (start, mut latest_step) = (Instant::now(), (0, Instant::now()));
        while child.try_wait()?.is_none() {
            output.wait((start.elapsed() / 16).clamp(SHORTEST_WAIT, LONGEST_WAIT));
            progress.catch_up(output)?;
            if progress.steps != latest_step.0 {
                latest_step = (progress.steps, Instant::now());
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

    /// The output of a command that only asks a harness something, and must succeed.
    pub(super) fn ask(&self, prepare: impl FnOnce(&Path) -> Result<Invocation, Error>) -> Result<Outcome, Error> {
        self.ask_allowing(0, prepare)
    }

    pub(super) fn ask_allowing(
        &self,
        status: i32,
        prepare: impl FnOnce(&Path) -> Result<Invocation, Error>,
    ) -> Result<Outcome, Error> {
        let outcome = self.run(Harness::Command, 0, prepare)?;
        if outcome.watched.report.exit_code.is_some_and(|code| code == 0 || code == status) {
            return Ok(outcome);
        }
        let how = outcome.stuck.clone().unwrap_or_else(|| "failed".to_owned());
        Err(Error::Command(format!("no test ran, since listing the tests {how}:\n{}", outcome.tail(0..u64::MAX))))
    }
}
