//! What the runs so far have shown of one suite.

use std::collections::{HashSet, VecDeque};

use super::audit::{self, ShuffleAudit};
use super::harness::Order;
use super::outcome::Outcome;
use super::progress::End;
use super::suite::Suite;
use crate::detector::report::stress::{Selection, Settings, SuiteRecord};

/// How many runs are remembered, to clear tests of suspicion.
const REMEMBERED_RUNS: usize = 8;

/// One suite's part of a round.
pub(super) struct Trial {
    pub selection: Selection,
    pub settings: Settings,
    pub outcome: Outcome,
}

/// A run in which some test passed.
pub(super) struct Pass<'a> {
    /// The tests that came before that one.
    pub earlier: Vec<&'a str>,
    pub settings: &'a Settings,
}

#[derive(Default)]
pub(super) struct History {
    ran: HashSet<String>,
    /// Tests that hang or end the process by themselves, and so would only keep the others from running.
    left_out: Vec<String>,
    /// The causes of failures that were only jitsan's doing. Their tests are left out too.
    excused: HashSet<String>,
    /// The latest runs: the tests of each in order, and whether each passed.
    recent: VecDeque<(Settings, Vec<(String, bool)>)>,
    shuffles: ShuffleAudit,
    /// The whole suite has run in its usual order.
    pub has_had_usual_order: bool,
}

impl History {
    /// Takes in a round, and says how it differs from what was asked for, if nothing explains that.
    pub fn add_round(&mut self, suite: &Suite, trial: &Trial) -> Option<String> {
        let progress = &trial.outcome.progress;
        if suite.tests_among(progress.names(|_| true)).is_empty() && self.ran.is_empty() {
            return Some("no test started".to_owned());
        }
        self.ran.extend(suite.tests_among(progress.names(|end| end != Some(End::Skipped))).into_iter().map(Into::into));
        self.remember(trial);

        let order = audit::first_starts(progress);
        trial.outcome.discrepancy.clone().or_else(|| match suite.abilities.order {
            Order::BySeed { parts } if order.len() == suite.tests.len() && !progress.lacks_order => {
                self.shuffles.discrepancy(&suite.tests, parts, trial.settings.shuffle_seed, &order)
            }
            _ => None,
        })
    }

    pub fn remember(&mut self, Trial { settings, outcome, .. }: &Trial) {
        let failed: HashSet<&str> = outcome.progress.names(|end| end != Some(End::Passed)).collect();
        let tests = outcome.progress.names(|_| true).map(|test| (test.to_owned(), !failed.contains(test)));
        self.recent.truncate(REMEMBERED_RUNS);
        self.recent.push_front((settings.clone(), tests.collect()));
    }

    /// The remembered runs in which a test passed.
    pub fn passes<'a>(&'a self, test: &'a str) -> impl Iterator<Item = Pass<'a>> {
        self.recent.iter().filter_map(move |(settings, order)| {
            let place = order.iter().position(|(name, passed)| *passed && name == test)?;
            Some(Pass { earlier: order[..place].iter().map(|(name, _)| name.as_str()).collect(), settings })
        })
    }

    /// The tests of the next round.
    pub fn selection(&self) -> Selection {
        Selection::AllBut(self.left_out.clone())
    }

    /// It keeps a suite's last test, since a harness that is given none runs them all.
    pub fn leave_out(&mut self, suite: &Suite, test: String) {
        if self.left_out.len() + 1 < suite.tests.len() && !self.left_out.contains(&test) {
            self.left_out.push(test);
        }
    }

    pub fn excuse(&mut self, suite: &Suite, cause: String, test: String) {
        self.excused.extend([cause, format!("test {test}")]);
        self.leave_out(suite, test);
    }

    pub fn has_excused(&self, cause: &str) -> bool {
        self.excused.contains(cause)
    }

    pub fn into_record(mut self, suite: &Suite) -> SuiteRecord {
        self.ran.retain(|test| !self.excused.contains(&format!("test {test}")));
        suite.record(&self.ran)
    }
}
