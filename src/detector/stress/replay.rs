//! Runs the failures of a saved report again, with their own orders and settings.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::Ordering;

use super::Error;
use super::campaign::blank_report;
use super::discover::discover;
use super::harness::{Launcher, harness_named};
use super::investigate::{Sighting, reruns};
use super::progress::End;
use super::runner::Runner;
use super::shrink::Shrunk;
use super::suite::Suite;
use super::symptom::Symptom;
use super::update::Update;
use crate::detector::report::counted;
use crate::detector::report::stress::{Kind, Selection, StressReport, SuiteRecord, TestFailure};

/// A failure that was rare is tried as often as it was then, up to this.
const TRY_LIMIT: u32 = 40;

/// `rounds` of the result counts the failures that could be run. `command` takes the place of the recorded one.
pub fn replay(
    saved: &StressReport,
    command: Option<&[String]>,
    runner: &Runner,
    tell: &dyn Fn(Update<'_>),
) -> Result<StressReport, Error> {
    let recorded = Path::new(&saved.folder);
    let folder = if command.is_none() && recorded.is_dir() { recorded.to_owned() } else { std::env::current_dir()? };
    let command = command.unwrap_or(&saved.command);
    let unknown =
        |name: &str| Error::Command(format!("the report's harness is `{name}`, which this jitsan does not know"));
    let harness = saved.harness.as_deref().map(|name| harness_named(name).ok_or_else(|| unknown(name))).transpose()?;
    let (suites, _) = discover(command, &folder, harness, runner)?;
    let mut report =
        StressReport { seed: saved.seed, replayed: true, ..blank_report(command, &folder, harness, runner) };
    report.suites = suites.iter().map(|suite| suite.record(&HashSet::new())).collect();

    for old in saved.all_failures() {
        // A lone suite may have been given by another path.
        let is_it = |suite: &&Suite| suite.name == old.suite || (suites.len() == 1 && saved.suites.len() == 1);
        let Some(suite) = suites.iter().find(is_it) else {
            report.add_note(format!("the suite has changed: {} is gone, so `{}` was not run", old.suite, old.cause));
            continue;
        };
        let was = saved.suites.iter().find(|was| was.name == old.suite);
        was.and_then(|was| changes(was, suite)).into_iter().for_each(|note| report.add_note(note));
        let tests: HashSet<_> = suite.tests.iter().collect();
        if let Some(gone) = old.order.iter().find(|test| !tests.contains(test)) {
            report.add_note(format!("the suite has changed: {gone} is gone, so `{}` was not run", old.cause));
            continue;
        }
        // With other tests, the same seed is another order.
        let is_same = was.is_some_and(|was| was.tests == suite.tests) || old.order.is_empty();
        let selection = if is_same { old.selection.clone() } else { Selection::Only(old.order.clone()) };
        // The runs that showed the old failure, and those that showed only another.
        let (mut tried, mut same, mut other) = (0, Tally::default(), Tally::default());
        while tried < old.tried.clamp(reruns(old.kind), TRY_LIMIT) {
            tell(Update::Shrinking { cause: &old.cause, tests: old.order.len() });
            let outcome = match suite.run(runner, &selection, &old.settings) {
                Err(Error::Interrupted) => break,
                outcome => outcome?,
            };
            let run = &outcome.watched.report;
            report.add_counts(run.registered, run.unwind, run.perf);
            report.unchecked.merge(&outcome.watched.report.unchecked);
            report.add_suppressions(outcome.watched.report.suppressed, outcome.watched.report.suppressions.clone());
            let mut symptoms = outcome.symptoms();
            let has_run = |test: &String| {
                outcome.progress.tests.iter().any(|it| *it.name == **test && it.end != Some(End::Skipped))
            };
            let needed = if old.minimal { &old.order[..] } else { old.test.as_slice() };
            if let Some(test) = needed.iter().find(|test| symptoms.is_empty() && !has_run(test)) {
                report.add_note(format!("{test} was skipped or never started, so `{}` was not tried", old.cause));
                break;
            }
            tried += 1;
            symptoms.sort_by_key(|symptom| !resembles(symptom, old));
            if let Some(symptom) = symptoms.into_iter().next() {
                let tally = if resembles(&symptom, old) { &mut same } else { &mut other };
                tally.runs += 1;
                tally.latest = Some(Sighting::new(symptom, suite, &selection, &old.settings, &outcome));
            }
        }
        if tried == 0 {
            continue;
        }
        report.rounds += 1;
        let ran = report.suites.iter_mut().filter(|it| it.name == suite.name);
        ran.for_each(|it| it.not_run.retain(|test| !old.order.contains(test) && *test != suite.name));
        let came_back = same.runs > 0;
        if !came_back {
            let instead = if other.runs > 0 { "; its order now fails in another way" } else { "" };
            report.add_note(format!("reproduced 0 of {tried}: {}{instead}", old.headline()));
        }
        let Tally { runs, latest } = if came_back { same } else { other };
        let count = Shrunk { minimal: old.minimal && came_back, reproduced: runs, tried, ..Shrunk::default() };
        report
            .failures
            .extend(latest.map(|it| TestFailure { round: old.round, ..it.into_failure(suite, runner, &count) }));
    }
    (report.runs, report.interrupted) = (runner.runs.load(Ordering::Relaxed), runner.is_interrupted());
    Ok(report)
}

#[derive(Default)]
struct Tally {
    runs: u32,
    latest: Option<Sighting>,
}

/// Any finding passes for any other, since a rebuild moves the code that findings are known by.
fn resembles(symptom: &Symptom, old: &TestFailure) -> bool {
    symptom.cause == old.cause || (symptom.kind == Kind::Finding && old.kind == Kind::Finding)
}

fn changes(was: &SuiteRecord, now: &Suite) -> Option<String> {
    let [before, after] = [&was.tests, &now.tests].map(|tests| tests.iter().collect::<HashSet<_>>());
    let (added, removed) = (after.difference(&before).count(), before.difference(&after).count());
    let how = match (added, removed) {
        (0, 0) if was.digest == now.digest => return None,
        (0, 0) => "has the same tests, in files that differ".to_owned(),
        _ => format!("has {} more and {} fewer", counted(added, "test"), counted(removed, "test")),
    };
    Some(format!("the suite has changed since the report was made: {} {how}", now.name))
}
