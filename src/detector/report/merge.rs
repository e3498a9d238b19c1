//! Puts what several rounds or shards have found into one stress report, each cause once.

use std::collections::HashSet;

use super::finding::Finding;
use super::run::Report;
use super::stress::{Kind, StressReport, TestFailure, Unshrunk};
use crate::detector::check::Suppression;

pub(super) fn add_suppressions(known: &mut Vec<Suppression>, lines: Vec<Suppression>) {
    for new in lines {
        match known.iter_mut().find(|old| (old.line, &old.text) == (new.line, &new.text)) {
            Some(old) => old.matched = old.matched.saturating_add(new.matched),
            None => known.push(new),
        }
    }
}

impl StressReport {
    pub fn failure_mut(&mut self, suite: &str, cause: &str) -> Option<&mut TestFailure> {
        let is_it = |failure: &TestFailure| failure.suite == suite && failure.cause == cause;
        self.failures.iter_mut().find_map(|failure| match is_it(failure) {
            true => Some(failure),
            false => failure.also.iter_mut().find(|other| is_it(other)),
        })
    }

    pub fn add_failure(&mut self, mut new: TestFailure) {
        if let Some(old) = self.failure_mut(&new.suite, &new.cause) {
            new.rounds_failed = new.rounds_failed.saturating_add(old.rounds_failed);
            old.rounds_failed = new.rounds_failed;
            let rank = |it: &TestFailure| (it.reproduced == 0, it.order.len(), it.needs.is_empty());
            if rank(&new) < rank(old) {
                *old = TestFailure { also: std::mem::take(&mut old.also), ..new };
            }
            return;
        }
        let tests = |failure: &TestFailure| failure.order.iter().cloned().collect::<HashSet<_>>();
        let has_one_cause = |old: &&mut TestFailure| {
            let same_polluters = !new.alone && old.polluters() == new.polluters();
            let are_tests = old.kind != Kind::Finding && new.kind != Kind::Finding && !new.order.is_empty();
            // Tests that run side by side start in any order.
            let clash = old.settings.threads > 1 && new.settings.threads > 1 && tests(old) == tests(&new);
            old.suite == new.suite
                && old.minimal
                && new.minimal
                && are_tests
                && (same_polluters || clash || old.order == new.order)
        };
        match self.failures.iter_mut().find(has_one_cause) {
            Some(old) => old.also.push(new),
            None => self.failures.push(new),
        }
    }

    pub fn has_unshrunk(&self, suite: Option<&str>, cause: &str) -> bool {
        self.unshrunk.iter().any(|old| old.suite.as_deref() == suite && old.cause == cause)
    }

    pub fn add_unshrunk(&mut self, new: Unshrunk) {
        if let Err(place) = self.unexamined.binary_search(&new.cause) {
            self.unexamined.insert(place, new.cause.clone());
        }
        if !self.has_unshrunk(new.suite.as_deref(), &new.cause) {
            self.unshrunk.push(new);
        }
    }

    fn has_shrunk(&self, Unshrunk { suite, cause, .. }: &Unshrunk) -> bool {
        self.all_failures().any(|it| it.cause == *cause && suite.as_ref().is_none_or(|suite| it.suite == *suite))
    }

    pub fn add_warning(&mut self, new: Finding) {
        let culprit = |it: &Finding| (it.rule, it.origin.clone(), it.events.first().map(|event| event.test.clone()));
        if !self.warnings.iter().any(|old| culprit(old) == culprit(&new)) {
            self.warnings.push(Finding { follows: None, ..new });
        }
    }

    fn add_suppressions(&mut self, suppressed: u64, lines: Vec<Suppression>) {
        self.suppressed = self.suppressed.saturating_add(suppressed);
        add_suppressions(&mut self.suppressions, lines);
    }

    /// Keeps the lines that would silence a round's findings, of which the report holds only examples.
    pub fn add_lines_for(&mut self, findings: &[Finding]) {
        self.suggested.extend(findings.iter().flat_map(|finding| &finding.suppressions).cloned());
    }

    /// Counts what the detector has seen in one run of the tests.
    pub fn add_run(&mut self, run: &Report) {
        self.setup.merge(&self.counts, &run.setup, &run.counts);
        self.counts.add(&run.counts);
        self.unchecked.merge(&run.unchecked);
        self.add_suppressions(run.suppressed, run.suppressions.clone());
    }

    pub fn add_note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn merge(&mut self, other: Self) {
        if other.command != self.command {
            self.add_note("the reports are of different commands; replay uses the first".to_owned());
        } else if other.shards.iter().any(|shard| self.shards.contains(shard)) {
            self.add_note("a shard was given more than once, and its rounds count each time".to_owned());
        }
        self.rounds = self.rounds.saturating_add(other.rounds);
        self.runs = self.runs.saturating_add(other.runs);
        self.setup.merge(&self.counts, &other.setup, &other.counts);
        self.counts.add(&other.counts);
        self.unchecked.merge(&other.unchecked);
        self.interrupted |= other.interrupted;
        self.error = self.error.take().or(other.error);
        self.shards.extend(other.shards);
        self.suggested.extend(other.suggested);
        for mut failure in other.failures {
            let also = std::mem::take(&mut failure.also);
            [failure].into_iter().chain(also).for_each(|failure| self.add_failure(failure));
        }
        self.unexamined.clear();
        for unshrunk in std::mem::take(&mut self.unshrunk).into_iter().chain(other.unshrunk) {
            if !self.has_shrunk(&unshrunk) {
                self.add_unshrunk(unshrunk);
            }
        }
        for warning in other.warnings {
            self.add_warning(warning);
        }
        for note in other.notes {
            self.add_note(note);
        }
        self.add_suppressions(other.suppressed, other.suppressions);
        for new in other.suites {
            let Some(old) = self.suites.iter_mut().find(|old| old.name == new.name && old.tests == new.tests) else {
                self.suites.push(new);
                continue;
            };
            let not_run: HashSet<String> = new.not_run.into_iter().collect();
            old.not_run.retain(|test| not_run.contains(test));
        }
    }
}
