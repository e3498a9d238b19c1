//! Puts the reports of several watched runs into one, with each fault once.

use super::finding::Finding;
use super::merge::add_suppressions;
use super::run::Report;
use crate::detector::check::LISTED_PROCESSES;
use crate::detector::trace::Manner;

impl Report {
    pub fn merge(&mut self, other: Self) {
        if self.command != other.command {
            self.command.clear();
        }
        if self.manner == Manner::Inspected {
            self.manner = other.manner;
        }
        self.setup.merge(&self.counts, &other.setup, &other.counts);
        self.counts.add(&other.counts);
        self.suppressed = self.suppressed.saturating_add(other.suppressed);
        self.timed_out |= other.timed_out;
        if self.exit_code == Some(0) {
            (self.exit_code, self.exit_signal) = (other.exit_code, other.exit_signal);
        }
        self.incomplete = self.incomplete.take().or(other.incomplete);
        self.races.merge(&other.races);
        self.unchecked.merge(&other.unchecked);
        add_suppressions(&mut self.suppressions, other.suppressions);
        let notes = Vec::from_iter(other.notes.into_iter().filter(|note| !self.notes.contains(note)));
        self.notes.extend(notes);
        self.threads.extend(other.threads);
        self.add_findings(other.findings);
    }

    fn add_findings(&mut self, findings: Vec<Finding>) {
        let mut families = families(std::mem::take(&mut self.findings));
        for family in self::families(findings) {
            match families.iter_mut().find(|known| known[0].is_alike(&family[0])) {
                Some(known) => family.into_iter().for_each(|finding| add(known, finding)),
                None => families.push(family),
            }
        }
        families.sort_by_key(|family| family[0].severity);
        for family in families {
            let root = self.findings.len();
            let place = |(index, finding)| Finding { follows: (index > 0).then_some(root), ..finding };
            self.findings.extend(family.into_iter().enumerate().map(place));
        }
    }
}

/// Each root cause with its consequences.
fn families(findings: Vec<Finding>) -> Vec<Vec<Finding>> {
    findings.chunk_by(|_, next| next.follows.is_some()).map(Vec::from).collect()
}

fn add(family: &mut Vec<Finding>, new: Finding) {
    let Some(old) = family.iter_mut().find(|old| old.is_alike(&new)) else { return family.push(new) };
    old.count = old.count.saturating_add(new.count);
    old.process_count = old.process_count.saturating_add(new.process_count);
    old.processes.extend(new.processes);
    old.processes.truncate(LISTED_PROCESSES);
    old.guilty_tests.extend(new.guilty_tests);
    let lines = Vec::from_iter(new.suppressions.into_iter().filter(|line| !old.suppressions.contains(line)));
    old.suppressions.extend(lines);
}

impl Finding {
    fn is_alike(&self, other: &Self) -> bool {
        (self.severity, &self.origin, self.identity()) == (other.severity, &other.origin, other.identity())
    }
}
