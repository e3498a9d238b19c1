//! The rounds: which of them run when, and what they add to the report.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Error;
use super::discover::{Discovered, Target, discover};
use super::harness::Launcher;
use super::history::{History, Trial};
use super::investigate::Investigation;
use super::runner::Runner;
use super::suite::Suite;
use super::symptom::Symptom;
use super::triage::{Triage, distinct};
use super::update::Update;
use crate::detector::check::Severity;
use crate::detector::report::stress::{Kind, SCHEMA, Shard, StressReport};

pub struct Plan {
    pub target: Target,
    pub shard: Shard,
    /// Of all shards together.
    pub rounds: u64,
    /// No round starts after this.
    pub duration: Option<Duration>,
    pub jobs: usize,
    pub shrink_budget: u32,
}

struct Campaign<'a> {
    plan: &'a Plan,
    runner: &'a Runner,
    suites: &'a [Suite],
    histories: Vec<History>,
    report: StressReport,
    /// How many rounds may run at once.
    jobs: usize,
    /// What went wrong only beside other rounds, and has made them take turns.
    interference: Option<String>,
    tell: &'a dyn Fn(Update<'_>),
}

/// A trial with symptoms whose causes are new.
struct Unexamined {
    round: u64,
    /// How many rounds were running at once.
    jobs: usize,
    suite: usize,
    trial: Trial,
    symptoms: Vec<Symptom>,
}

/// A report with nothing in it yet.
pub(super) fn blank_report(target: &Target, folder: &Path, runner: &Runner) -> StressReport {
    StressReport {
        schema: SCHEMA,
        command: target.command.clone(),
        folder: folder.display().to_string(),
        harness: target.harness.map(|harness| harness.name().to_owned()),
        list: target.list.clone(),
        timeout_seconds: runner.timeout.as_secs_f64(),
        ..StressReport::default()
    }
}

/// Once there are rounds to report on, an error goes into the report.
pub fn stress(plan: &Plan, runner: &Runner, tell: &dyn Fn(Update<'_>)) -> Result<StressReport, Error> {
    let folder = std::env::current_dir()?;
    let Discovered { suites, notes, fixtures, is_serial } = discover(&plan.target, &folder, runner)?;
    tell(Update::Listed { suites: suites.len(), tests: suites.iter().map(|suite| suite.tests.len()).sum() });
    let report = blank_report(&plan.target, &folder, runner);
    let report = StressReport { seed: plan.shard.seed, shards: vec![plan.shard], notes, ..report };
    let histories = suites.iter().map(|_| History::default()).collect();
    let rounds = plan.rounds.saturating_sub(plan.shard.number - 1).div_ceil(plan.shard.of);
    let jobs = if is_serial { 1 } else { rounds.min(plan.jobs as u64) as usize };
    let mut campaign = Campaign { plan, runner, suites: &suites, histories, report, jobs, interference: None, tell };
    let error = campaign.run_rounds().err().filter(|error| !matches!(error, Error::Interrupted));
    (0..suites.len()).for_each(|suite| campaign.triage(suite).look_again_for_needs());

    let Campaign { mut report, histories, interference, .. } = campaign;
    if let Some(what) = interference.filter(|_| error.is_none()) {
        report.add_note(format!(
            "{what} only while other rounds ran, so the rest ran one at a time; the tests may share a file, a port or \
             a lock, and --jobs 1 saves finding that out"
        ));
    }
    report.suites = suites.iter().zip(histories).map(|(suite, history)| history.into_record(suite)).collect();
    (report.runs, report.interrupted) = (runner.runs.load(Ordering::Relaxed), runner.is_interrupted());
    report.error = error.or(fixtures.clean_up().err()).map(|error| error.to_string());
    Ok(report)
}

impl Campaign<'_> {
    /// While a new failure is being shrunk no round runs, so that its reruns have the machine to themselves.
    fn run_rounds(&mut self) -> Result<(), Error> {
        let (Plan { shard, rounds, duration, .. }, start) = (self.plan, Instant::now());
        let numbers = (shard.number - 1..*rounds).step_by(shard.of as usize);
        let in_time = |&round: &u64| round < shard.of || duration.is_none_or(|limit| start.elapsed() < limit);
        let mut numbers = numbers.take_while(in_time).fuse();
        let (runner, suites) = (self.runner, self.suites);
        let (sender, finished) = crossbeam::channel::unbounded();

        std::thread::scope(|scope| {
            let (mut running, mut waiting, mut again) = (0, Vec::new(), BTreeSet::new());
            loop {
                while running < self.jobs
                    && waiting.is_empty()
                    && let Some(round) = again.pop_first().or_else(|| numbers.next())
                {
                    let (sender, selections) =
                        (sender.clone(), Vec::from_iter(self.histories.iter().map(History::selection)));
                    let jobs = self.jobs;
                    let work = move || {
                        let trials = suites.iter().zip(selections).map(|(suite, selection)| {
                            let settings = suite.settings_for(shard.seed, round);
                            Ok(Trial { outcome: suite.run(runner, &selection, &settings)?, selection, settings })
                        });
                        let _ = sender.send((round, jobs, trials.collect::<Result<Vec<_>, Error>>()));
                    };
                    std::thread::Builder::new().spawn_scoped(scope, work)?;
                    running += 1;
                }
                if running == 0 && waiting.is_empty() {
                    return Ok(());
                } else if running == 0 {
                    again.extend(self.examine_all(&mut waiting));
                    continue;
                }
                let Ok((round, jobs, trials)) = finished.recv() else { return Ok(()) };
                running -= 1;
                match trials.map(|trials| self.take_in(round, jobs, trials, &mut waiting)) {
                    Ok(Ok(())) => {}
                    // A program may not start its tests if another has its port or its lock.
                    Ok(Err(_)) if jobs > 1 => {
                        self.take_turns("the tests did not run as they were asked to");
                        waiting.retain(|it| it.round != round);
                        again.insert(round);
                    }
                    Ok(Err(error)) | Err(error) => {
                        self.examine_all(&mut waiting);
                        return Err(error);
                    }
                }
            }
        })
    }

    fn take_turns(&mut self, what_went_wrong: &str) {
        self.jobs = 1;
        self.interference.get_or_insert_with(|| what_went_wrong.to_owned());
    }

    fn triage(&mut self, suite: usize) -> Triage<'_> {
        let (runner, budget, tell) = (self.runner, self.plan.shrink_budget, self.tell);
        let investigation = Investigation { runner, suite: &self.suites[suite], budget, tell };
        Triage { investigation, history: &mut self.histories[suite], report: &mut self.report }
    }

    /// Counts a round, and adds its symptoms to `waiting` unless their causes are known.
    fn take_in(
        &mut self,
        round: u64,
        jobs: usize,
        trials: Vec<Trial>,
        waiting: &mut Vec<Unexamined>,
    ) -> Result<(), Error> {
        let (mut failed, mut refusal) = (false, None);
        for (index, trial) in trials.into_iter().enumerate() {
            let (suite, seen) = (&self.suites[index], &trial.outcome.watched.report);
            if let Some(discrepancy) = self.histories[index].add_round(suite, &trial) {
                let hint = "If the tests cannot be run as jitsan asks, --harness command repeats the command whole.";
                let said = trial.outcome.tail(0..u64::MAX);
                refusal.get_or_insert(format!("in round {round} of {}, {discrepancy}\n{said}\n{hint}", suite.name));
                if trial.outcome.progress.tests.is_empty() {
                    continue;
                }
            }
            self.report.add_run(seen);
            self.report.add_lines_for(&seen.findings);
            let warnings = seen.findings.iter().filter(|it| it.severity == Severity::Warning);
            warnings.filter(|it| it.follows.is_none()).for_each(|it| self.report.add_warning(it.clone()));

            let mut symptoms = distinct(trial.outcome.symptoms());
            failed |= !symptoms.is_empty();
            symptoms.retain(|symptom| !self.triage(index).count_if_known(symptom));
            waiting.extend((!symptoms.is_empty()).then_some(Unexamined { round, jobs, suite: index, trial, symptoms }));
        }
        refusal.map_or(Ok(()), |refusal| Err(Error::Command(refusal)))?;
        self.report.rounds += 1;
        (self.tell)(Update::Round { number: round, failed });
        Ok(())
    }

    /// Gives the rounds that must run again, because a failure that was only jitsan's doing may have cut them short.
    fn examine_all(&mut self, waiting: &mut Vec<Unexamined>) -> BTreeSet<u64> {
        waiting.sort_by_key(|it| it.round);
        let mut again = BTreeSet::new();
        for Unexamined { round, jobs, suite, trial, symptoms } in waiting.drain(..) {
            for symptom in &symptoms {
                // Once rounds are known to interfere, running one again is the quickest way to see if it really fails.
                if jobs > self.jobs && symptom.kind != Kind::Finding {
                    again.insert(round);
                } else if self.triage(suite).examine(round, jobs, &trial, symptom).is_err() {
                    self.take_turns(&symptom.message);
                    again.insert(round);
                }
            }
            let history = &self.histories[suite];
            let is_excused = symptoms.iter().all(|symptom| history.has_excused(&symptom.cause));
            if is_excused && history.selection() != trial.selection {
                again.insert(round);
            }
        }
        self.report.rounds = self.report.rounds.saturating_sub(again.len() as u64);
        again
    }
}
