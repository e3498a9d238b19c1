//! The tests that one process runs, and the ways of running them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use super::harness::{Abilities, Driver, Harness, Launcher, Listing, Order, Request, UNKNOWN};
use super::invocation::Invocation;
use super::outcome::Outcome;
use super::progress::End;
use super::runner::Runner;
use super::{Error, audit, rounds};
use crate::detector::report::stress::{Kind, Selection, Settings, SuiteRecord};

/// A shell takes a longer line, but no person would.
const PLAIN_COMMAND_LIMIT: usize = 16 << 10;

pub(super) struct Suite {
    pub name: String,
    /// It is empty only if the harness does not name its tests.
    pub tests: Vec<String>,
    pub digest: String,
    pub abilities: Abilities,
    is_narrowed: bool,
    harness: &'static dyn Harness,
    driver: Box<dyn Driver>,
    /// Where the user is.
    here: PathBuf,
}

impl Suite {
    /// `None` if the listing has no test.
    pub fn new(
        name: String,
        harness: &'static dyn Harness,
        listing: Listing,
        digest: String,
        here: &Path,
    ) -> Option<Self> {
        let Listing { driver, tests, is_narrowed, abilities, .. } = listing;
        let mut tests = tests.map_or(Some(Vec::new()), |tests| Some(tests).filter(|tests| !tests.is_empty()))?;
        // Tests that share a name can only be asked for together, and so count as one.
        let mut seen = HashSet::new();
        tests.retain(|test| seen.insert(test.clone()));
        Some(Self { name, tests, digest, abilities, is_narrowed, harness, driver, here: here.to_owned() })
    }

    /// The tests that a run has had, given those that its harness named. A suite whose harness names none is one test,
    /// with the suite's name.
    pub fn tests_among<'a>(&'a self, named: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        if self.tests.is_empty() { vec![&self.name] } else { named.into_iter().collect() }
    }

    /// Whether it has named tests, and yet only its exit status says how they went.
    pub fn is_blind(&self) -> bool {
        !self.tests.is_empty() && self.harness.reader().is_none()
    }

    pub fn settings_for(&self, seed: u64, round: u64) -> Settings {
        rounds::settings(seed, round, matches!(self.abilities.order, Order::Any(_)), self.abilities.threads)
    }

    fn request<'a>(&'a self, runner: &'a Runner, selection: &'a Selection, settings: &'a Settings) -> Request<'a> {
        let is_all = !self.is_narrowed && *selection == Selection::AllBut(Vec::new());
        Request { launcher: runner, tests: self.planned(selection, settings), is_all, selection, settings }
    }

    /// The tests of a run, in their order if the harness takes any.
    pub fn planned<'a>(&'a self, selection: &'a Selection, settings: &Settings) -> Vec<&'a String> {
        match (selection, &self.abilities.order) {
            (Selection::AllBut(_), Order::Any(order)) => order.of(&selection.of(&self.tests), settings),
            _ => selection.of(&self.tests),
        }
    }

    fn arrange(&self, request: &Request<'_>, folder: &Path) -> Result<Invocation, Error> {
        Ok(under_pressure(self.driver.arrange(request, folder)?, request.settings))
    }

    pub fn run(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> Result<Outcome, Error> {
        let request = self.request(runner, selection, settings);
        let mut outcome =
            runner.run(self.harness, settings.race_budget_ms, &|folder| self.arrange(&request, folder))?;
        runner.runs.fetch_add(1, Ordering::Relaxed);
        if self.is_blind() {
            let end = (outcome.watched.report.exit_code == Some(0)).then_some(End::Passed);
            request.tests.iter().for_each(|test| outcome.progress.add_finished(test, end, String::new()));
        } else if outcome.symptoms().iter().all(|symptom| symptom.kind == Kind::Finding) {
            outcome.discrepancy = audit::discrepancy(&request, &self.abilities.order, &outcome.progress);
        }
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

    /// Whether the run passes with nothing tracing it.
    pub fn passes_unwatched(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> bool {
        let request = self.request(runner, selection, settings);
        runner.runs.fetch_add(1, Ordering::Relaxed);
        let progress = runner.run_unwatched(self.harness, &|folder| self.arrange(&request, folder)).ok().flatten();
        progress
            .is_some_and(|it| self.harness.reader().is_none() || it.names(|end| end == Some(End::Passed)).count() > 0)
    }

    /// The variable that our runs set, if the run passes without it.
    pub fn passes_without(&self, runner: &Runner, selection: &Selection, settings: &Settings) -> Option<&'static str> {
        let (variable, command) = self.driver.without_our_variable(&self.request(runner, selection, settings))?;
        runner.runs.fetch_add(1, Ordering::Relaxed);
        runner.run_unwatched(UNKNOWN, &|_| Ok(under_pressure(command.clone(), settings))).ok()?.map(|_| variable)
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
