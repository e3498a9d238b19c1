//! The report on a stress run. Its serialised form is the `--json` file, which every later release must read.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::consumers::Setup;
use super::finding::Finding;

use super::timeline::Timeline;
use crate::detector::check::{Counts, Suppression};
use crate::detector::trace::Unchecked;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StressReport {
    pub schema: u32,
    pub seed: u64,
    /// How many were finished.
    pub rounds: u64,
    pub failures: Vec<TestFailure>,
    /// Further failures, past the limit on how many are shrunk.
    #[serde(default)]
    pub unshrunk: Vec<Unshrunk>,
    /// The causes of those, sorted. Older reports have nothing else about them.
    pub unexamined: Vec<String>,
    pub warnings: Vec<Finding>,
    /// In the rounds.
    #[serde(default)]
    pub unchecked: Unchecked,
    pub command: Vec<String>,
    pub folder: String,
    /// The name of the harness that was asked for.
    pub harness: Option<String>,
    /// The shell command that lists the tests, if the user has given one.
    #[serde(default)]
    pub list: Option<String>,
    pub timeout_seconds: f64,
    /// The parts that the report is made of: one, unless it has been merged.
    pub shards: Vec<Shard>,
    pub suites: Vec<SuiteRecord>,
    /// Every time that the tests were started, in rounds and afterwards.
    pub runs: u64,
    /// In the rounds.
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub setup: Setup,
    pub suppressed: u64,
    pub suppressions: Vec<Suppression>,
    /// The lines that would suppress the findings of every round.
    #[serde(default)]
    pub suggested: BTreeSet<String>,
    pub interrupted: bool,
    /// Why the rounds could not go on.
    #[serde(default)]
    pub error: Option<String>,
    /// It comes from `replay`, and each round is the reruns of one failure.
    pub replayed: bool,
    pub notes: Vec<String>,
}

/// A failure that was seen in a round, and not looked into.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unshrunk {
    /// `None` if an older report leaves it open.
    pub suite: Option<String>,
    pub cause: String,
    pub message: String,
    pub test: Option<String>,
}

/// Part `number`, from 1, `of` a seed's rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub seed: u64,
    pub number: u64,
    pub of: u64,
}

/// The tests that one process runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuiteRecord {
    pub name: String,
    pub harness: String,
    /// A hash of the files that the tests are in.
    pub digest: String,
    pub tests: Vec<String>,
    /// Those of them that were skipped, or never reached, in every round. For a whole command, its own name.
    pub not_run: Vec<String>,
}

impl SuiteRecord {
    /// Its tests. A suite whose harness names none is one test, with the suite's name.
    pub fn cases(&self) -> &[String] {
        if self.tests.is_empty() { std::slice::from_ref(&self.name) } else { &self.tests }
    }
}

/// The pressure that a run is under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// 0 stands for the harness's usual order.
    pub shuffle_seed: u64,
    /// The seed's order backwards, where the harness takes any order.
    pub reversed: bool,
    pub threads: u32,
    /// Added to `GLIBC_TUNABLES`.
    pub allocator: Option<String>,
    pub race_budget_ms: u32,
}

impl Settings {
    /// The seed, unless the tests are not to be shuffled.
    pub fn shuffle(&self) -> Option<u64> {
        (self.shuffle_seed != 0).then_some(self.shuffle_seed)
    }
}

/// Which tests a run is to have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    /// In the order of the settings' seed.
    AllBut(Vec<String>),
    /// In this order, as far as the harness allows.
    Only(Vec<String>),
}

impl Selection {
    /// Those of a suite's tests that it has.
    pub fn of<'a>(&'a self, tests: &'a [String]) -> Vec<&'a String> {
        match self {
            Self::AllBut(left_out) => tests.iter().filter(|test| !left_out.contains(test)).collect(),
            Self::Only(order) => order.iter().collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Failed,
    /// The process ended, by a signal or by `exit`, in the middle of a test or with a failure that no test had.
    Crashed,
    TimedOut,
    Finding,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestFailure {
    /// The smallest order found, as it ran.
    pub order: Vec<String>,
    pub reproduced: u32,
    pub tried: u32,
    pub findings: Vec<Finding>,
    pub kind: Kind,
    /// What failures of different runs are compared by.
    pub cause: String,
    pub message: String,
    /// The test that failed, or that ran into the finding.
    pub test: Option<String>,
    pub alone: bool,
    /// The tests that must run first for `test` to pass.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Whether shrinking came to its end, so that no single test can be left out.
    pub minimal: bool,
    /// A shell command that runs the order without jitsan.
    pub command: Option<String>,
    pub output: String,
    pub suite: String,
    pub selection: Selection,
    pub settings: Settings,
    /// The round that first showed it, from 0, and how many rounds did.
    pub round: u64,
    pub rounds_failed: u64,
    /// The runs that shrinking took to reach `order`.
    pub shrink_runs: u32,
    /// Other tests that fail after the very same earlier tests.
    pub also: Vec<Self>,
    #[serde(default, deserialize_with = "Timeline::read_stored")]
    pub timeline: Timeline,
}

impl TestFailure {
    /// The tests in its order other than the one that fails, and those that it needs.
    pub fn polluters(&self) -> Vec<&String> {
        self.order.iter().filter(|&test| Some(test) != self.test.as_ref() && !self.needs.contains(test)).collect()
    }
}

impl StressReport {
    /// Works out what a report from an older release lacks.
    pub fn migrated(mut self) -> Self {
        if self.unshrunk.is_empty() {
            self.unshrunk = self.unexamined.iter().map(|cause| self.unshrunk_from(cause)).collect();
        }
        self
    }

    fn unshrunk_from(&self, cause: &str) -> Unshrunk {
        let test = cause.strip_prefix("test ").map(str::to_owned);
        let may_have_it = |suite: &&SuiteRecord| test.as_ref().is_none_or(|test| suite.tests.contains(test));
        let suite = match Vec::from_iter(self.suites.iter().filter(may_have_it))[..] {
            [only] => Some(only.name.clone()),
            _ => None,
        };
        Unshrunk { suite, cause: cause.to_owned(), message: format!("{cause} failed"), test }
    }

    /// The failures, with those that are grouped under others.
    pub fn all_failures(&self) -> impl Iterator<Item = &TestFailure> {
        self.failures.iter().flat_map(|failure| [failure].into_iter().chain(&failure.also))
    }

    /// The findings of the failures, and the warnings that are not among them.
    pub(super) fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        let mut seen = HashSet::new();
        let all = self.all_failures().flat_map(|failure| &failure.findings).chain(&self.warnings);
        all.filter(move |it| seen.insert((it.identity(), it.events.first().map(|event| &event.test))))
    }

    /// How many shards it has and how many there are, if some are missing.
    pub fn partial_shards(&self) -> Option<(u64, u64)> {
        let first = self.shards.first()?;
        let alike = self.shards.iter().filter(|shard| (shard.seed, shard.of) == (first.seed, first.of));
        let present = alike.map(|shard| shard.number).collect::<HashSet<_>>().len() as u64;
        (present < first.of).then_some((present, first.of))
    }

    /// Whether any test ran to its end, or failed.
    pub fn ran_tests(&self) -> bool {
        let has_run = |suite: &SuiteRecord| suite.not_run.len() < suite.cases().len();
        !self.failures.is_empty() || (self.rounds > 0 && self.suites.iter().any(has_run))
    }
}
