//! Finds the tests that must run first, for a test that fails alone to pass.

use super::Error;
use super::history::{History, Pass, Trial};
use super::investigate::{Investigation, reruns};
use super::rounds;
use super::shrink::{self, Problem, Stop};
use super::update::Update;
use crate::detector::report::stress::{Kind, Selection, Settings, TestFailure};

/// The test of a failure that other tests may cure. A hang is not looked into, as each try would take the time limit.
fn needy_test(failure: &TestFailure) -> Option<&str> {
    let is_steady = failure.alone && failure.reproduced == failure.tried && failure.needs.is_empty();
    failure.test.as_deref().filter(|_| is_steady && matches!(failure.kind, Kind::Failed | Kind::Crashed))
}

impl Investigation<'_> {
    /// If the test has not passed in any round, the suite is run in its usual order, where most tests do pass.
    pub fn needs(&self, failure: &TestFailure, history: &mut History) -> Vec<String> {
        let has_never_passed = needy_test(failure).is_some_and(|test| history.passes(test).next().is_none());
        if has_never_passed && !history.has_had_usual_order && self.suite.tests.len() > 1 {
            let (selection, settings) = (history.selection(), rounds::usual());
            if let Ok(outcome) = self.suite.run(self.runner, &selection, &settings) {
                history.has_had_usual_order = outcome.progress.finished;
                history.remember(&Trial { selection, settings, outcome });
            }
        }
        self.needs_shown_by(failure, history)
    }

    /// Shrinks a run in which the test passed, just as one that failed is shrunk.
    pub fn needs_shown_by(&self, failure: &TestFailure, history: &History) -> Vec<String> {
        let Some(test) = needy_test(failure) else { return Vec::new() };
        let Some(Pass { earlier, settings }) = history.passes(test).min_by_key(|pass| pass.earlier.len()) else {
            return Vec::new();
        };
        let settings = Settings { threads: 1, ..settings.clone() };
        let order = [&earlier[..], &[test]].concat();
        let names = |places: &[usize]| Vec::from_iter(places.iter().map(|&place| order[place].to_owned()));
        let problem = Problem {
            length: order.len(),
            kept: vec![earlier.len()],
            hints: Vec::new(),
            cleared: Vec::new(),
            budget: self.budget,
            reruns: reruns(failure.kind),
        };
        let shrunk = shrink::shrink(&problem, &mut |places| {
            (self.tell)(Update::Shrinking { cause: &failure.cause, tests: places.len() });
            match self.suite.run(self.runner, &Selection::Only(names(places)), &settings) {
                Ok(outcome) => Ok(outcome.has_passed(test)),
                Err(Error::TooLong) => Ok(false),
                Err(_) => Err(Stop),
            }
        });
        // A test that passes only now and then after some others may pass by luck, and not through them.
        let is_shown = shrunk.minimal && shrunk.reproduced == shrunk.tried;
        names(shrunk.best.split_last().filter(|_| is_shown).map_or(&[], |(_, needed)| needed))
    }
}
