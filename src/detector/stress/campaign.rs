//! The rounds, and what is done when one fails.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::discover::discover;
use super::harness::{Harness, Launcher};
use super::investigate::{Investigation, Knowledge, Sighting};
use super::outcome::Outcome;
use super::progress::End;
use super::runner::Runner;
use super::suite::Suite;
use super::symptom::Symptom;
use super::update::Update;
use super::{Error, rounds};
use crate::detector::check::Severity;
use crate::detector::report::stress::{Kind, SCHEMA, Selection, Settings, Shard, StressReport, TestFailure, Unshrunk};

/// A suite in which more than this goes wrong needs mending more than shrinking.
const CAUSE_LIMIT: usize = 25;

/// How many rounds of each suite are remembered, to clear tests of suspicion.
const REMEMBERED_ROUNDS: usize = 8;

pub struct Plan {
    pub command: Vec<String>,
    pub harness: Option<&'static dyn Harness>,
    pub shard: Shard,
    /// Of all shards together.
    pub rounds: u64,
    /// No round starts after this.
    pub duration: Option<Duration>,
    pub jobs: usize,
    pub shrink_budget: u32,
}

/// One suite's part of a round.
struct Trial {
    selection: Selection,
    settings: Settings,
    outcome: Outcome,
}

/// What the rounds have shown of one suite.
#[derive(Default)]
struct History {
    ran: HashSet<String>,
    /// Tests that hang or end the process by themselves, and so would only keep the others from running.
    left_out: Vec<String>,
    /// The causes of failures that were only the detector's doing. Their tests are left out too.
    untraceable: HashSet<String>,
    /// The tests of the latest rounds, in order, and whether each passed.
    recent: VecDeque<Vec<(String, bool)>>,
}

struct Campaign<'a> {
    plan: &'a Plan,
    runner: &'a Runner,
    suites: &'a [Suite],
    histories: Vec<History>,
    report: StressReport,
    tell: &'a dyn Fn(Update<'_>),
}

/// A report with nothing in it yet.
pub(super) fn blank_report(
    command: &[String],
    folder: &Path,
    harness: Option<&'static dyn Harness>,
    runner: &Runner,
) -> StressReport {
    StressReport {
        schema: SCHEMA,
        command: command.to_vec(),
        folder: folder.display().to_string(),
        harness: harness.map(|harness| harness.name().to_owned()),
        timeout_seconds: runner.timeout.as_secs_f64(),
        ..StressReport::default()
    }
}

/// Once there are rounds to report on, an error goes into the report.
pub fn stress(plan: &Plan, runner: &Runner, tell: &dyn Fn(Update<'_>)) -> Result<StressReport, Error> {
    let folder = std::env::current_dir()?;
    let (suites, notes) = discover(&plan.command, &folder, plan.harness, runner)?;
    tell(Update::Listed { suites: suites.len(), tests: suites.iter().map(|suite| suite.tests.len()).sum() });
    let report = blank_report(&plan.command, &folder, plan.harness, runner);
    let report = StressReport { seed: plan.shard.seed, shards: vec![plan.shard], notes, ..report };
    let histories = suites.iter().map(|_| History::default()).collect();
    let mut campaign = Campaign { plan, runner, suites: &suites, histories, report, tell };
    let error = campaign.run_rounds().err().filter(|error| !matches!(error, Error::Interrupted));

    let Campaign { mut report, mut histories, .. } = campaign;
    for History { ran, untraceable, .. } in &mut histories {
        ran.retain(|test| !untraceable.contains(&format!("test {test}")));
    }
    report.suites = suites.iter().zip(histories).map(|(suite, history)| suite.record(&history.ran)).collect();
    (report.runs, report.interrupted) = (runner.runs.load(Ordering::Relaxed), runner.is_interrupted());
    report.error = error.map(|error| error.to_string());
    Ok(report)
}

impl Campaign<'_> {
    /// While a new failure is being shrunk no round runs, so that its reruns have the machine to themselves.
    fn run_rounds(&mut self) -> Result<(), Error> {
        let (Plan { shard, rounds, duration, jobs, .. }, start) = (self.plan, Instant::now());
        let numbers = (shard.number - 1..*rounds).step_by(shard.of as usize);
        let in_time = |&round: &u64| round < shard.of || duration.is_none_or(|limit| start.elapsed() < limit);
        let mut numbers = numbers.take_while(in_time).fuse();
        let (runner, suites) = (self.runner, self.suites);
        let (sender, finished) = crossbeam::channel::unbounded();

        std::thread::scope(|scope| {
            let (mut running, mut waiting) = (0, Vec::new());
            loop {
                while running < *jobs
                    && waiting.is_empty()
                    && let Some(round) = numbers.next()
                {
                    let (sender, left_out) = (sender.clone(), self.histories.iter().map(|it| it.left_out.clone()));
                    let left_out: Vec<_> = left_out.collect();
                    let work = move || {
                        let trials = suites.iter().zip(left_out).map(|(suite, left_out)| {
                            let settings =
                                rounds::settings(shard.seed, round, suite.abilities.reverses, suite.abilities.threads);
                            let selection = Selection::AllBut(left_out);
                            Ok(Trial { outcome: suite.run(runner, &selection, &settings)?, selection, settings })
                        });
                        let _ = sender.send((round, trials.collect::<Result<Vec<_>, Error>>()));
                    };
                    std::thread::Builder::new().spawn_scoped(scope, work)?;
                    running += 1;
                }
                if running == 0 && waiting.is_empty() {
                    return Ok(());
                } else if running == 0 {
                    self.examine_all(&mut waiting);
                    continue;
                }
                let Ok((round, trials)) = finished.recv() else { return Ok(()) };
                running -= 1;
                if let Err(error) = trials.and_then(|trials| self.take_in(round, trials, &mut waiting)) {
                    self.examine_all(&mut waiting);
                    return Err(error);
                }
            }
        })
    }

    /// Counts a round, and adds its symptoms to `waiting` unless their causes are known.
    fn take_in(&mut self, round: u64, trials: Vec<Trial>, waiting: &mut Vec<Unexamined>) -> Result<(), Error> {
        let mut failed = false;
        for (index, trial) in trials.into_iter().enumerate() {
            let (suite, history, Outcome { progress, watched, .. }) =
                (&self.suites[index], &mut self.histories[index], &trial.outcome);
            if suite.tests_among(progress.names(|_| true)).is_empty() && history.ran.is_empty() {
                let hint = "If its output is not its harness's usual, --harness command repeats it whole.";
                let said = trial.outcome.tail(0..u64::MAX);
                return Err(Error::Command(format!("no test of {} started. {hint}\n{said}", suite.name)));
            }
            let ran = suite.tests_among(progress.names(|end| end != Some(End::Skipped)));
            history.ran.extend(ran.into_iter().map(str::to_owned));
            history.recent.truncate(REMEMBERED_ROUNDS);
            history.recent.push_front(
                progress.tests.iter().map(|it| (it.name.to_string(), it.end == Some(End::Passed))).collect(),
            );

            self.report.add_counts(watched.report.registered, watched.report.unwind, watched.report.perf);
            self.report.unchecked.merge(&watched.report.unchecked);
            self.report.add_suppressions(watched.report.suppressed, watched.report.suppressions.clone());
            self.report.add_lines_for(&watched.report.findings);
            let warnings = watched.report.findings.iter().filter(|it| it.severity == Severity::Warning);
            warnings.filter(|it| it.follows.is_none()).for_each(|it| self.report.add_warning(it.clone()));

            let mut symptoms = distinct(trial.outcome.symptoms());
            failed |= !symptoms.is_empty();
            symptoms.retain(|symptom| !self.count_if_known(index, symptom));
            waiting.extend((!symptoms.is_empty()).then_some(Unexamined { round, suite: index, trial, symptoms }));
        }
        self.report.rounds += 1;
        (self.tell)(Update::Round { number: round, failed });
        Ok(())
    }

    fn count_if_known(&mut self, suite: usize, symptom: &Symptom) -> bool {
        if let Some(failure) = self.report.failure_mut(&self.suites[suite].name, &symptom.cause) {
            failure.rounds_failed += 1;
            return true;
        }
        self.histories[suite].untraceable.contains(&symptom.cause)
            || self.report.has_unshrunk(Some(&self.suites[suite].name), &symptom.cause)
    }

    fn examine_all(&mut self, waiting: &mut Vec<Unexamined>) {
        waiting.sort_by_key(|it| it.round);
        for Unexamined { round, suite, trial, symptoms } in waiting.drain(..) {
            for symptom in symptoms {
                if self.count_if_known(suite, &symptom) {
                } else if self.report.all_failures().count() < CAUSE_LIMIT {
                    self.examine(
                        round,
                        suite,
                        Sighting::new(
                            symptom.clone(),
                            &self.suites[suite],
                            &trial.selection,
                            &trial.settings,
                            &trial.outcome,
                        ),
                        &symptom,
                    );
                } else {
                    let Symptom { cause, message, test, .. } = symptom;
                    let suite = Some(self.suites[suite].name.clone());
                    self.report.add_unshrunk(Unshrunk { suite, cause, message, test });
                }
            }
        }
    }

    fn examine(&mut self, round: u64, index: usize, sighting: Sighting, symptom: &Symptom) {
        let (suite, history) = (&self.suites[index], &mut self.histories[index]);
        let passed_at = |order: &[(String, bool)]| {
            order.iter().position(|(it, passed)| *passed && Some(it) == symptom.test.as_ref())
        };
        let passes: Vec<_> = history.recent.iter().filter_map(|order| Some(&order[..passed_at(order)?])).collect();
        let harmless = (!passes.is_empty() && symptom.needs_its_test())
            .then(|| passes.into_iter().flatten().map(|(test, _)| test.as_str()).collect());
        let settled = self.report.failures.iter().filter(|failure| failure.minimal && failure.suite == suite.name);
        let knowledge = Knowledge { harmless, polluters: settled.map(TestFailure::polluters).collect() };

        let investigation =
            Investigation { runner: self.runner, suite, budget: self.plan.shrink_budget, tell: self.tell };
        // What was first seen is what later rounds are compared with, even if a smaller order shows it more exactly.
        let failure =
            TestFailure { round, cause: symptom.cause.clone(), ..investigation.investigate(sighting, &knowledge) };
        if suite.fails_only_when_watched(self.runner, &failure) {
            let test = suite.tests_among(failure.order.iter().map(String::as_str)).concat();
            history.untraceable.extend([failure.cause, format!("test {test}")]);
            let why = "fails under ptrace and passes without, so it was left out; it may start a debugger";
            self.report.add_note(format!("{test} {why}"));
            return history.left_out.extend((history.left_out.len() + 1 < suite.tests.len()).then_some(test));
        }
        if self.runner.is_interrupted() && failure.order.len() <= 1 && failure.kind != Kind::Finding {
            self.report.add_note(format!("`{}` may not have been tried without ptrace", failure.cause));
        }
        let ends_the_run = matches!(failure.kind, Kind::Crashed | Kind::TimedOut) && failure.test.is_some();
        if failure.alone && ends_the_run && history.left_out.len() + 1 < suite.tests.len() {
            history.left_out.extend(failure.order.iter().cloned());
        }
        (self.tell)(Update::Shrunk(&failure));
        self.report.add_failure(failure);
    }
}

/// A trial with symptoms whose causes are new.
struct Unexamined {
    round: u64,
    suite: usize,
    trial: Trial,
    symptoms: Vec<Symptom>,
}

/// Each cause once. A test that crashes as it runs into a finding is part of that finding.
fn distinct(mut symptoms: Vec<Symptom>) -> Vec<Symptom> {
    let findings = symptoms.iter().filter(|symptom| symptom.kind == Kind::Finding);
    let ran_into: Vec<_> = findings.map(|finding| finding.test.clone()).collect();
    let mut causes = HashSet::new();
    symptoms.retain(|it| !(it.kind == Kind::Crashed && ran_into.contains(&it.test)) && causes.insert(it.cause.clone()));
    symptoms
}
