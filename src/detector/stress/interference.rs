//! Tells a failure that is rare from one that our own rounds cause, by sharing a file, a port or a lock.

use std::collections::HashSet;
use std::thread;

use super::Error;
use super::history::Trial;
use super::investigate::{Investigation, reruns};
use super::symptom::Symptom;
use super::update::Update;
use crate::detector::report::stress::Kind;

/// The round is run up to this often alone, and as often beside others.
const TRIES: u64 = 20;

/// How many of the runs beside others must fail. A flaky test does that by luck, after it has passed the reruns of
/// shrinking and these runs alone, less than twice in a hundred, whatever its rate.
const FAILURES_FOR_PROOF: u32 = 3;

pub(super) enum Verdict {
    FailsAlone,
    /// The round fails beside others in ways that it does not alone.
    Interference,
    /// It has not failed again often enough to tell.
    Unknown,
}

impl Investigation<'_> {
    /// Runs a round alone and as one of `jobs`, by turns. `is_explained` says which other symptoms prove nothing.
    pub fn test_interference(
        &self,
        trial: &Trial,
        wanted: &Symptom,
        jobs: usize,
        is_explained: impl Fn(&Symptom) -> bool,
    ) -> Result<Verdict, Error> {
        let (mut causes_alone, mut crowded_runs) = (HashSet::new(), Vec::new());
        for attempt in 0..TRIES {
            (self.tell)(Update::Shrinking { cause: &wanted.cause, tests: trial.outcome.progress.tests.len() });
            let alone = self.suite.run(self.runner, &trial.selection, &trial.settings)?.symptoms();
            if alone.iter().any(|symptom| wanted.recurs_as(symptom)) {
                return Ok(Verdict::FailsAlone);
            }
            causes_alone.extend(alone.into_iter().map(|symptom| symptom.cause));
            crowded_runs.push(self.run_beside_others(trial, jobs, attempt)?);

            // Which of the tests that share something loses is luck, so the failure of any counts.
            let is_new =
                |it: &Symptom| it.kind != Kind::Finding && !causes_alone.contains(&it.cause) && !is_explained(it);
            let failures = crowded_runs.iter().filter(|symptoms| symptoms.iter().any(is_new)).count();
            if failures as u32 >= FAILURES_FOR_PROOF.min(reruns(wanted.kind)) {
                return Ok(Verdict::Interference);
            }
        }
        Ok(Verdict::Unknown)
    }

    /// In every second attempt the others have the round's own order, so that a test meets itself. In the rest they have
    /// other orders, so that it meets other tests.
    fn run_beside_others(&self, trial: &Trial, jobs: usize, attempt: u64) -> Result<Vec<Symptom>, Error> {
        let (suite, runner, Trial { selection, settings, .. }) = (self.suite, self.runner, trial);
        thread::scope(|scope| {
            for other in 1..jobs as u64 {
                let settings =
                    if attempt.is_multiple_of(2) { settings.clone() } else { suite.settings_for(attempt, other) };
                thread::Builder::new().spawn_scoped(scope, move || drop(suite.run(runner, selection, &settings)))?;
            }
            Ok(suite.run(runner, selection, settings)?.symptoms())
        })
    }
}
