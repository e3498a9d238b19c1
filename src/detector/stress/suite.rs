//! The tests that one process runs, and the ways of running them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use super::Error;
use super::harness::{Abilities, Driver, Harness, Launcher, Listing, Request};
use super::invocation::Invocation;
use super::outcome::Outcome;
use super::progress::End;
use super::runner::Runner;
use crate::detector::report::stress::{Kind, Selection, Settings, SuiteRecord, TestFailure};

/// A shell takes a longer line, but no person would.
const PLAIN_COMMAND_LIMIT: usize = 16 << 10;

pub(super) struct Suite {
    pub name: String,
    /// It is empty only if the harness does not name its tests.
    pub tests: Vec<String>,
    pub digest: String,
    pub abilities: Abilities,
    harness: &'static dyn Harness,
    driver: Box<dyn Driver>,
    /// Where the user is.
    here: PathBuf,
}

impl Suite {
    /// `None` if the listing has no test.
    pub fn new(
        name: &str,
        harness: &'static dyn Harness,
        listing: Listing,
        digest: String,
        here: &Path,
    ) -> Option<Self> {
        let Listing { driver, tests, name: own_name, abilities, .. } = listing;
        let tests = tests.map_or(Some(Vec::new()), |tests| Some(tests).filter(|tests| !tests.is_empty()))?;
        let name = own_name.unwrap_or(name).to_owned();
        Some(Self { name, tests, digest, abilities, harness, driver, here: here.to_owned() })
    }

    /// The tests that a run has had, given those that its harness named. A suite whose harness names none is one test,
    /// with the suite's name.
    pub fn tests_among<'a>(&'a self, named: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        if self.tests.is_empty() { vec![&self.name] } else { named.into_iter().collect() }
    }

    fn request<'a>(&'a self, runner: &'a Runner, selection: &'a Selection, settings: &'a Settings) -> Request<'a> {
        Request { launcher: runner, tests: &self.tests, selection, settings }
    }

    fn arrange(&self, request: &Request<'_>, folder: &Path) -> Result<Invocation, Error> {
        Ok(under_pressure(self.driver.arrange(request, folder)?, request.settings))
    }

    pub fn run(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> Result<Outcome, Error> {
        let request = self.request(runner, selection, settings);
        let outcome = runner.run(self.harness, settings.race_budget_ms, &|folder| self.arrange(&request, folder))?;
        runner.runs.fetch_add(1, Ordering::Relaxed);
        Ok(outcome)
    }

    fn plain(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> Option<Invocation> {
        Some(under_pressure(self.driver.plain(&self.request(runner, selection, settings))?, settings))
    }

    pub fn plain_command(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> Option<String> {
        self.plain(runner, selection, settings)?.for_shell(&self.here).filter(|line| line.len() <= PLAIN_COMMAND_LIMIT)
    }

    /// Whether the plain command passes, where our own run of the same tests has failed.
    pub fn passes_plainly(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> bool {
        let plain = self.abilities.plain_may_differ.then(|| self.plain(runner, selection, settings)).flatten();
        plain.is_some_and(|plain| {
            runner.runs.fetch_add(1, Ordering::Relaxed);
            runner.ask(&plain).is_ok()
        })
    }

    /// Whether a failure is only jitsan's doing, as for a test that starts a debugger.
    pub fn fails_only_when_watched(&self, runner: &Runner, failure: &TestFailure) -> bool {
        let request = self.request(runner, &failure.selection, &failure.settings);
        let passes = || {
            runner.runs.fetch_add(1, Ordering::Relaxed);
            let progress = runner.run_unwatched(self.harness, &|folder| self.arrange(&request, folder)).ok().flatten();
            progress
                .is_some_and(|progress| !self.tests_among(progress.names(|end| end == Some(End::Passed))).is_empty())
        };
        // A hang is not tried, because without ptrace its children could not all be found and ended.
        let can_tell = matches!(failure.kind, Kind::Failed | Kind::Crashed);
        // Twice, since a test that nearly always fails may pass once by luck.
        (failure.alone || self.tests.is_empty())
            && can_tell
            && failure.reproduced == failure.tried
            && passes()
            && passes()
    }

    pub fn record(&self, ran: &HashSet<String>) -> SuiteRecord {
        let (name, harness, digest) = (self.name.clone(), self.harness.name().to_owned(), self.digest.clone());
        let all = self.tests_among(self.tests.iter().map(String::as_str));
        let not_run = all.into_iter().filter(|&test| !ran.contains(test)).map(str::to_owned).collect();
        SuiteRecord { name, harness, digest, tests: self.tests.clone(), not_run }
    }
}

fn under_pressure(invocation: Invocation, settings: &Settings) -> Invocation {
    settings.allocator.iter().fold(invocation, |invocation, more| invocation.extending("GLIBC_TUNABLES", more))
}
