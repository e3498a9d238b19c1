//! Finds out what a test command runs, and how to have it run chosen tests in a chosen order.

pub(super) mod cargo;
mod gtest;
mod libtest;
mod libtest_order;
mod pytest;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::{env, fs, io};

use memchr::memmem;

use super::Error;
use super::runner::{Invocation, Outcome, Runner};
use crate::detector::report::stress::{self, Failure, Harness, Kind, Selection, Settings};

/// A shell takes a longer line, but no person would.
const PLAIN_COMMAND_LIMIT: usize = 16 << 10;

/// What a harness can be asked to do.
trait Driver: Sync {
    /// The command for one run. It may put files in `folder`.
    fn arrange(&self, run: &Request<'_>, folder: &Path) -> Result<Invocation, Error>;

    /// The same for people, with nothing of jitsan's in it.
    fn plain(&self, run: &Request<'_>) -> Option<Invocation>;

    /// Whether we may choose how many tests run at once.
    fn can_thread(&self) -> bool {
        false
    }
}

struct Request<'a> {
    runner: &'a Runner,
    /// All that the user's filters allow, as the harness lists them.
    tests: &'a [String],
    selection: &'a Selection,
    settings: &'a Settings,
}

impl Request<'_> {
    /// `None` if it is all that the user's filters allow.
    fn chosen(&self) -> Option<Vec<&String>> {
        (*self.selection != Selection::AllBut(Vec::new())).then(|| self.selection.of(self.tests))
    }
}

/// A harness's answer to being asked for its tests.
struct Listing {
    driver: Box<dyn Driver>,
    tests: Vec<String>,
    /// The files that they are in, if not the program itself.
    files: Vec<PathBuf>,
}

/// Any other command.
struct Whole(Invocation);

impl Driver for Whole {
    fn arrange(&self, _: &Request<'_>, _: &Path) -> Result<Invocation, Error> {
        Ok(self.0.clone())
    }

    fn plain(&self, _: &Request<'_>) -> Option<Invocation> {
        Some(self.0.clone())
    }
}

/// The tests that one process runs.
pub(super) struct Suite {
    pub name: String,
    pub tests: Vec<String>,
    pub digest: String,
    kind: Harness,
    driver: Box<dyn Driver>,
    /// Where the user is.
    here: PathBuf,
}

impl Suite {
    pub fn kind(&self) -> Harness {
        self.kind
    }

    pub fn can_reverse(&self) -> bool {
        self.kind == Harness::Pytest
    }

    pub fn can_thread(&self) -> bool {
        self.driver.can_thread()
    }

    pub fn run(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> Result<Outcome, Error> {
        let request = Request { runner, tests: &self.tests, selection, settings };
        let prepare = |folder: &Path| Ok(under_pressure(self.driver.arrange(&request, folder)?, settings));
        let outcome = runner.run(self.kind, settings.race_budget_ms, prepare)?;
        runner.runs.fetch_add(1, Ordering::Relaxed);
        Ok(outcome)
    }

    pub fn plain_command(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> Option<String> {
        let plain = self.driver.plain(&Request { runner, tests: &self.tests, selection, settings })?;
        under_pressure(plain, settings).for_shell(&self.here).filter(|line| line.len() <= PLAIN_COMMAND_LIMIT)
    }

    /// Whether a failure is only jitsan's doing, as for a test that starts a debugger.
    pub fn fails_only_when_watched(&self, runner: &Runner, failure: &Failure) -> bool {
        let Failure { selection, settings, .. } = failure;
        let request = Request { runner, tests: &self.tests, selection, settings };
        let passes = || {
            runner.runs.fetch_add(1, Ordering::Relaxed);
            let prepare = |folder: &Path| Ok(under_pressure(self.driver.arrange(&request, folder)?, settings));
            runner.passes_unwatched(self.kind, prepare).unwrap_or(false)
        };
        // A hang is not tried, because without ptrace its children could not all be found and ended.
        let can_tell = matches!(failure.kind, Kind::Failed | Kind::Crashed);
        // Twice, since a test that nearly always fails may pass once by luck.
        (failure.alone || self.kind == Harness::Command)
            && can_tell
            && failure.reproduced == failure.tried
            && passes()
            && passes()
    }

    /// Whether the plain command fails to fail. Under pytest it imports fewer files, and fixtures may reorder its tests.
    pub fn passes_plainly(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> bool {
        let request = Request { runner, tests: &self.tests, selection, settings };
        let Some(plain) = (self.kind == Harness::Pytest).then(|| self.driver.plain(&request)).flatten() else {
            return false;
        };
        runner.runs.fetch_add(1, Ordering::Relaxed);
        runner.ask(|_| Ok(under_pressure(plain, settings))).is_ok()
    }

    /// A command that is repeated whole is one test, with the suite's name.
    pub fn record(&self, ran: &HashSet<String>) -> stress::Suite {
        let whole = (self.kind == Harness::Command).then_some(&self.name);
        stress::Suite {
            name: self.name.clone(),
            harness: self.kind,
            digest: self.digest.clone(),
            tests: self.tests.clone(),
            not_run: self.tests.iter().chain(whole).filter(|&test| !ran.contains(test)).cloned().collect(),
        }
    }
}

fn under_pressure(invocation: Invocation, settings: &Settings) -> Invocation {
    settings.allocator.iter().fold(invocation, |invocation, more| invocation.extending("GLIBC_TUNABLES", more))
}

/// The suites that a command runs, and notes on what was left out.
pub(super) fn discover(
    command: &[String],
    here: &Path,
    wanted: Option<Harness>,
    runner: &Runner,
) -> Result<(Vec<Suite>, Vec<String>), Error> {
    let whole = Invocation { words: command.to_vec(), environment: Vec::new(), folder: here.to_owned() };
    let (mut suites, mut notes) = (Vec::new(), Vec::new());
    if wanted.is_none_or(|wanted| wanted == Harness::Libtest) && cargo::is_test_command(command) {
        for (name, binary) in cargo::test_binaries(&whole, runner)? {
            suites.push(suite(name, &binary, None, here, runner)?);
        }
        notes.push("doctests are not run, since each has a process to itself".to_owned());
    } else {
        let name = command.first().ok_or(Error::Command("there is no command".to_owned()))?;
        suites.push(suite(file_name(name).to_owned(), &whole, wanted, here, runner)?);
    }
    suites.retain(|suite| suite.kind == Harness::Command || !suite.tests.is_empty());
    if suites.is_empty() {
        return Err(Error::Command("no test ran: the command has none, or none that its filters allow".to_owned()));
    }
    let whole = suites.iter().filter(|suite| suite.kind == Harness::Command && wanted.is_none());
    notes.extend(
        whole.map(|suite| format!("{} has no harness that jitsan knows, so it was repeated whole", suite.name)),
    );
    Ok((suites, notes))
}

fn suite(
    name: String,
    command: &Invocation,
    wanted: Option<Harness>,
    here: &Path,
    runner: &Runner,
) -> Result<Suite, Error> {
    // Behind a wrapper that the user has vouched for, any word may be the program.
    let candidates =
        command.words.iter().enumerate().filter(|&(index, _)| index == program_index(command) || wanted.is_some());
    let mut built_in = candidates.filter_map(|(index, word)| Some((index, harness_in(&locate(word, command)?)?)));
    let (program, found) = built_in.next().map_or((program_index(command), None), |(index, kind)| (index, Some(kind)));
    let kind = wanted.or(found).or(pytest::is_test_command(&command.words).then_some(Harness::Pytest));
    let kind = kind.unwrap_or(Harness::Command);
    let Listing { driver, tests, mut files } = match kind {
        Harness::Libtest => libtest::list(command, program, runner)?,
        Harness::Gtest => gtest::list(command, runner)?,
        Harness::Pytest => pytest::list(command, runner)?,
        Harness::Command => Listing { driver: Box::new(Whole(command.clone())), tests: Vec::new(), files: Vec::new() },
    };
    if files.is_empty() {
        files.extend(command.words.get(program).and_then(|word| locate(word, command)));
    }
    let name = if kind == Harness::Pytest { "pytest".to_owned() } else { name };
    Ok(Suite { name, tests, digest: digest(&files), kind, driver, here: here.to_owned() })
}

/// The word that names the program, after any `env NAME=VALUE`.
fn program_index(command: &Invocation) -> usize {
    match command.words.split_first() {
        Some((first, rest)) if file_name(first) == "env" => 1 + rest.iter().take_while(|it| it.contains('=')).count(),
        _ => 0,
    }
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn locate(word: &str, command: &Invocation) -> Option<PathBuf> {
    let folders =
        if word.contains('/') { vec![PathBuf::new()] } else { env::split_paths(&env::var_os("PATH")?).collect() };
    folders.into_iter().map(|folder| command.folder.join(folder).join(word)).find(|path| path.is_file())
}

/// Goes by the names of settings that each harness reads, which stay in a stripped program.
fn harness_in(program: &Path) -> Option<Harness> {
    let bytes = fs::read(program).ok().filter(|bytes| bytes.starts_with(b"\x7fELF"))?;
    // Written in lower case, so that a program with this very code in it does not match.
    let has = |name: &str| memmem::find(&bytes, std::hint::black_box(name).to_uppercase().as_bytes()).is_some();
    let links_gtest = memmem::find(&bytes, ["\0_ZN7testing", "4TestC2Ev"].join(std::hint::black_box("")).as_bytes());
    match () {
        () if has("rust_test_shuffle_seed") => Some(Harness::Libtest),
        () => (has("gtest_shard_index") || links_gtest.is_some()).then_some(Harness::Gtest),
    }
}

fn digest(files: &[PathBuf]) -> String {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for file in files {
        // A file that cannot be read counts as empty.
        let _ = fs::File::open(file).and_then(|mut file| io::copy(&mut file, &mut hasher));
    }
    format!("{:016x}", hasher.digest())
}
