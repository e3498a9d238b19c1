//! Runs the failures of a saved report again, with their own orders and settings.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::Ordering;

use super::campaign::blank_report;
use super::discover::{Discovered, Target, discover};
use super::harness::{Launcher, Order, UNKNOWN, harness_named};
use super::investigate::{Sighting, reruns};
use super::outcome::Outcome;
use super::progress::End;
use super::runner::Runner;
use super::shrink::Shrunk;
use super::suite::Suite;
use super::symptom::Symptom;
use super::update::Update;
use super::{Error, audit};
use crate::detector::report::stress::{Kind, Selection, Settings, StressReport, SuiteRecord, TestFailure};
use crate::detector::report::{counted, file_name};

/// A failure that was rare is tried as often as it was then, up to this.
const TRY_LIMIT: u32 = 40;

/// How many seeds are tried for a recorded order that its own seed no longer gives. That finds nearly any order of four.
const SEED_LIMIT: u64 = 100;

/// `rounds` of the result counts the failures that could be run. `command` takes the place of the recorded one.
pub fn replay(
    saved: &StressReport,
    command: Option<&[String]>,
    runner: &Runner,
    tell: &dyn Fn(Update<'_>),
) -> Result<StressReport, Error> {
    let recorded = Path::new(&saved.folder);
    let folder = if command.is_none() && recorded.is_dir() { recorded.to_owned() } else { std::env::current_dir()? };
    let target = target(saved, command)?;
    let Discovered { suites, fixtures, .. } = discover(&target, &folder, runner)?;
    let mut report = StressReport { seed: saved.seed, replayed: true, ..blank_report(&target, &folder, runner) };
    report.suites = suites.iter().map(|suite| suite.record(&HashSet::new())).collect();

    for old in saved.all_failures() {
        // A lone suite may have been given by another path.
        let is_it = |suite: &&Suite| suite.name == old.suite || (suites.len() == 1 && saved.suites.len() == 1);
        let Some(suite) = suites.iter().find(is_it) else {
            report.add_note(format!("the suite has changed: {} is gone, so `{}` was not run", old.suite, old.cause));
            continue;
        };
        let was = saved.suites.iter().find(|was| was.name == old.suite);
        if let Some(note) = was.and_then(|was| changes(was, suite)) {
            report.add_note(note);
        }
        let tests: HashSet<_> = suite.tests.iter().collect();
        if let Some(gone) = old.order.iter().find(|test| !tests.contains(test)) {
            report.add_note(format!("the suite has changed: {gone} is gone, so `{}` was not run", old.cause));
            continue;
        }
        // With other tests, the same seed is another order.
        let is_same = was.is_some_and(|was| was.tests == suite.tests) || old.order.is_empty();
        let mut selection = if is_same { old.selection.clone() } else { Selection::Only(old.order.clone()) };
        if matches!(suite.abilities.order, Order::Any(_)) && !is_kept(old, suite.planned(&selection, &old.settings)) {
            selection = Selection::Only(old.order.clone());
        }
        rerun(old, suite, &selection, runner, &mut report, tell)?;
    }
    (report.runs, report.interrupted) = (runner.runs.load(Ordering::Relaxed), runner.is_interrupted());
    report.error = report.error.or(fixtures.clean_up().err().map(|error| error.to_string()));
    Ok(report)
}

fn target(saved: &StressReport, command: Option<&[String]>) -> Result<Target, Error> {
    let unknown =
        |name: &str| Error::Command(format!("the report's harness is `{name}`, which this jitsan does not know"));
    let harness = saved.harness.as_deref().map(|name| harness_named(name).ok_or_else(|| unknown(name))).transpose()?;
    // The release that wrote the report may have repeated a command whole whose harness this one knows.
    let was_whole = matches!((&saved.suites[..], saved.command.first()), ([only], Some(program))
        if only.harness == UNKNOWN.name() && only.name == file_name(program));
    let (command, list) = (command.unwrap_or(&saved.command).to_vec(), saved.list.clone());
    Ok(Target { command, harness: harness.or(was_whole.then_some(UNKNOWN)), list })
}

/// Whether an order has a failure's tests as they were recorded.
fn is_kept(old: &TestFailure, order: Vec<impl AsRef<str>>) -> bool {
    let mut recorded = HashSet::new();
    let wanted: Vec<&str> = old.order.iter().map(String::as_str).filter(|&test| recorded.insert(test)).collect();
    order.iter().map(AsRef::as_ref).filter(|test| recorded.contains(test)).eq(wanted)
}

/// Runs one recorded failure again, and adds what comes of that to the report.
fn rerun(
    old: &TestFailure,
    suite: &Suite,
    selection: &Selection,
    runner: &Runner,
    report: &mut StressReport,
    tell: &dyn Fn(Update<'_>),
) -> Result<(), Error> {
    let (mut settings, mut seeds) = (old.settings.clone(), 1..=SEED_LIMIT);
    // The runs that showed the old failure, and those that showed only another.
    let (mut tried, mut same, mut other) = (0, Tally::default(), Tally::default());
    while tried < old.tried.clamp(reruns(old.kind), TRY_LIMIT) {
        tell(Update::Shrinking { cause: &old.cause, tests: old.order.len() });
        let outcome = match suite.run(runner, selection, &settings) {
            Err(Error::Interrupted) => break,
            outcome => outcome?,
        };
        report.add_run(&outcome.watched.report);
        let symptom = outcome.symptoms().into_iter().min_by_key(|symptom| !resembles(symptom, old));
        if let Some(test) = symptom.is_none().then(|| skipped_test(old, &outcome)).flatten() {
            report.add_note(format!("{test} was skipped or never started, so `{}` was not tried", old.cause));
            break;
        } else if let Some(why) = outcome.discrepancy.as_ref().filter(|_| symptom.is_none()) {
            report.error = Some(format!("{why}, so `{}` was not tried", old.cause));
            break;
        }
        let has_order = outcome.progress.lacks_order || is_kept(old, audit::first_starts(&outcome.progress));
        if symptom.is_none() && !has_order {
            let Some(shuffle_seed) = seeds.next() else {
                report.error = Some(format!("no seed gives the recorded order, so `{}` was not tried", old.cause));
                break;
            };
            settings = Settings { shuffle_seed, ..settings };
            continue;
        }
        tried += 1;
        if let Some(symptom) = symptom {
            let tally = if resembles(&symptom, old) { &mut same } else { &mut other };
            tally.runs += 1;
            tally.latest = Some(Sighting::new(symptom, suite, selection, &settings, &outcome));
        }
    }
    if tried == 0 {
        return Ok(());
    }

    report.rounds += 1;
    let ran = report.suites.iter_mut().filter(|it| it.name == suite.name);
    ran.for_each(|it| it.not_run.retain(|test| !old.order.contains(test) && *test != suite.name));
    let came_back = same.runs > 0;
    if !came_back {
        let instead = if other.runs > 0 { "; its order now fails in another way" } else { "" };
        report.add_note(format!("reproduced 0 of {tried}: {}{instead}", old.headline()));
    }
    let (Tally { runs, latest }, needs) = if came_back { (same, old.needs.clone()) } else { (other, Vec::new()) };
    let count = Shrunk { minimal: old.minimal && came_back, reproduced: runs, tried, ..Shrunk::default() };
    let failure = latest.map(|sighting| sighting.into_failure(suite, runner, &count));
    report.failures.extend(failure.map(|failure| TestFailure { round: old.round, needs, ..failure }));
    Ok(())
}

/// A test of the failure that a run has not had.
fn skipped_test<'a>(old: &'a TestFailure, outcome: &Outcome) -> Option<&'a String> {
    let ran: HashSet<&str> = outcome.progress.names(|end| end != Some(End::Skipped)).collect();
    let needed = if old.minimal { &old.order[..] } else { old.test.as_slice() };
    needed.iter().find(|test| !ran.contains(test.as_str()))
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
