//! Decides what becomes of each symptom of a round: it is counted, shrunk, excused, or only named.

use std::collections::HashSet;

use super::excuse::excuse;
use super::harness::Launcher;
use super::history::{History, Trial};
use super::interference::Verdict;
use super::investigate::{Investigation, Knowledge, Sighting};
use super::symptom::Symptom;
use super::update::Update;
use crate::detector::report::stress::{Kind, StressReport, TestFailure, Unshrunk};

/// A suite in which more than this goes wrong needs mending more than shrinking.
const CAUSE_LIMIT: usize = 25;

/// The symptom came from other rounds that ran at the same time, and has not been reported.
pub(super) struct Interference;

pub(super) struct Triage<'a> {
    pub investigation: Investigation<'a>,
    pub history: &'a mut History,
    pub report: &'a mut StressReport,
}

impl Triage<'_> {
    pub fn count_if_known(&mut self, symptom: &Symptom) -> bool {
        let suite = &self.investigation.suite.name;
        if let Some(failure) = self.report.failure_mut(suite, &symptom.cause) {
            failure.rounds_failed += 1;
            return true;
        }
        self.history.has_excused(&symptom.cause) || self.report.has_unshrunk(Some(suite), &symptom.cause)
    }

    /// The round has run as one of `jobs` at once.
    pub fn examine(&mut self, round: u64, jobs: usize, trial: &Trial, symptom: &Symptom) -> Result<(), Interference> {
        let Investigation { suite, runner, tell, .. } = self.investigation;
        if self.count_if_known(symptom) {
            return Ok(());
        } else if self.report.all_failures().count() >= CAUSE_LIMIT {
            let Symptom { cause, message, test, .. } = symptom.clone();
            self.report.add_unshrunk(Unshrunk { suite: Some(suite.name.clone()), cause, message, test });
            return Ok(());
        }

        let sighting = Sighting::new(symptom.clone(), suite, &trial.selection, &trial.settings, &trial.outcome);
        let mut failure = self.shrink(sighting.clone(), symptom, &[]);
        // A finding is a fault whatever has brought it about.
        if jobs > 1 && failure.kind != Kind::Finding && !has_recurred(&failure, trial) {
            self.rule_out_interference(jobs, trial, symptom)?;
        }
        if let Some(why) = excuse(&failure, suite, runner) {
            let test = suite.tests_among(failure.order.iter().map(String::as_str)).concat();
            self.report.add_note(format!("{test} {why}"));
            self.history.excuse(suite, failure.cause, test);
            return Ok(());
        } else if runner.is_interrupted() && failure.order.len() <= 1 && failure.kind != Kind::Finding {
            self.report.add_note(format!("`{}` may not have been tried without ptrace", failure.cause));
        }

        let needs = self.investigation.needs(&failure, self.history);
        if !needs.is_empty() && sighting.has_had(&needs) {
            // The round gave the test what it needs, so something else made it fail there.
            failure = self.shrink(sighting, symptom, &needs);
        } else if !needs.is_empty() {
            failure.needs = needs;
        } else if let (true, Kind::Crashed | Kind::TimedOut, Some(test)) = (failure.alone, failure.kind, &failure.test)
        {
            self.history.leave_out(suite, test.clone());
        }
        tell(Update::Shrunk(&failure));
        self.report.add_failure(TestFailure { round, ..failure });
        Ok(())
    }

    fn rule_out_interference(&mut self, jobs: usize, trial: &Trial, symptom: &Symptom) -> Result<(), Interference> {
        let is_explained = |other: &Symptom| self.report.all_failures().any(|known| known.cause == other.cause);
        match self.investigation.test_interference(trial, symptom, jobs, is_explained) {
            Ok(Verdict::Interference) => return Err(Interference),
            Ok(Verdict::FailsAlone) => {}
            Ok(Verdict::Unknown) | Err(_) => self.report.add_note(format!(
                "`{}` was seen only while other rounds ran; --jobs 1 rules out that they caused it",
                symptom.cause
            )),
        }
        Ok(())
    }

    fn shrink(&self, sighting: Sighting, symptom: &Symptom, needs: &[String]) -> TestFailure {
        let test = symptom.test.as_deref().filter(|_| symptom.needs_its_test());
        let passes: Vec<_> = test.into_iter().flat_map(|test| self.history.passes(test)).collect();
        let harmless = (!passes.is_empty()).then(|| passes.into_iter().flat_map(|pass| pass.earlier).collect());
        let settled = self.report.failures.iter().filter(|it| it.minimal && it.suite == self.investigation.suite.name);
        let knowledge = Knowledge { harmless, polluters: settled.map(TestFailure::polluters).collect(), needs };
        // What was first seen is what later rounds are compared with, even if a smaller order shows it more exactly.
        TestFailure { cause: symptom.cause.clone(), ..self.investigation.investigate(sighting, &knowledge) }
    }

    /// A test that failed alone may have passed in a later round, which then shows what it needs.
    pub fn look_again_for_needs(&mut self) {
        for failure in self.report.failures.iter_mut().filter(|it| it.suite == self.investigation.suite.name) {
            failure.needs.extend(self.investigation.needs_shown_by(failure, self.history));
        }
    }
}

/// Whether any run of shrinking has shown the failure. Those runs have the machine to themselves.
fn has_recurred(failure: &TestFailure, trial: &Trial) -> bool {
    failure.reproduced > 0 || failure.shrink_runs > 0 || failure.settings != trial.settings
}

/// Each cause once. A test that crashes as it runs into a finding is part of that finding.
pub(super) fn distinct(mut symptoms: Vec<Symptom>) -> Vec<Symptom> {
    let findings = symptoms.iter().filter(|symptom| symptom.kind == Kind::Finding);
    let ran_into: Vec<_> = findings.map(|finding| finding.test.clone()).collect();
    let mut causes = HashSet::new();
    symptoms.retain(|it| !(it.kind == Kind::Crashed && ran_into.contains(&it.test)) && causes.insert(it.cause.clone()));
    symptoms
}
