//! Turns one symptom of a round into a shrunk and confirmed failure.

use std::collections::{HashMap, HashSet};

use super::Error;
use super::outcome::Outcome;
use super::runner::Runner;
use super::shrink::{self, Problem, Shrunk, Stop};
use super::suite::Suite;
use super::symptom::Symptom;
use super::update::Update;
use crate::detector::report::stress::{Kind, Selection, Settings, TestFailure};
use crate::detector::report::{Finding, Timeline};

/// How many reruns confirm a failure. Each of a timeout's takes the whole time limit.
pub(super) fn reruns(kind: Kind) -> u32 {
    if kind == Kind::TimedOut { 2 } else { 5 }
}

/// A run that showed the symptom.
#[derive(Clone)]
pub(super) struct Sighting {
    symptom: Symptom,
    selection: Selection,
    settings: Settings,
    order: Vec<String>,
    findings: Vec<Finding>,
    timeline: Timeline,
}

impl Sighting {
    pub fn new(symptom: Symptom, suite: &Suite, selection: &Selection, settings: &Settings, outcome: &Outcome) -> Self {
        let (findings, timeline) = (outcome.watched.report.findings.clone(), outcome.watched.timeline.clone());
        let mut order: Vec<String> = outcome.order().into_iter().take(symptom.started).collect();
        // A process that ends between tests may be setting up for one that has yet to start.
        if !outcome.progress.finished && symptom.involved.is_empty() && symptom.kind != Kind::Finding {
            let started: HashSet<&String> = order.iter().collect();
            let waiting = suite.planned(selection, settings).into_iter().filter(|test| !started.contains(test));
            order.extend(waiting.cloned().collect::<Vec<_>>());
        }
        Self { symptom, selection: selection.clone(), settings: settings.clone(), order, findings, timeline }
    }

    /// Whether all of `tests` ran ahead of the test that failed.
    pub fn has_had(&self, tests: &[String]) -> bool {
        let earlier = || self.order.iter().take_while(|&test| Some(test) != self.symptom.test.as_ref());
        self.symptom.test.is_some() && tests.iter().all(|test| earlier().any(|it| it == test))
    }

    pub fn into_failure(mut self, suite: &Suite, runner: &Runner, shrunk: &Shrunk) -> TestFailure {
        // The last test cannot be left out, and can do nothing to the earlier ones, so the failure is that test's.
        if let Some(last) = self.order.last().filter(|_| suite.is_blind() && shrunk.minimal) {
            self.symptom.pin_on(last);
        }
        let Self { symptom, selection, settings, order, findings, timeline } = self;
        let is_sure = symptom.kind == Kind::Failed && shrunk.minimal && shrunk.reproduced == shrunk.tried;
        let needs_jitsan = is_sure && suite.passes_plainly(runner, &selection, &settings);
        TestFailure {
            alone: order.len() == 1 && shrunk.reproduced > 0 && !needs_jitsan,
            needs: Vec::new(),
            command: suite.plain_command(runner, &selection, &settings).filter(|_| !needs_jitsan),
            order,
            reproduced: shrunk.reproduced,
            tried: shrunk.tried,
            findings,
            kind: symptom.kind,
            cause: symptom.cause,
            message: symptom.message,
            test: symptom.test,
            minimal: shrunk.minimal,
            output: symptom.output,
            suite: suite.name.clone(),
            selection,
            settings,
            round: 0,
            rounds_failed: 1,
            shrink_runs: shrunk.runs,
            also: Vec::new(),
            timeline,
        }
    }
}

/// What the campaign already knows that bears on a symptom.
pub(super) struct Knowledge<'a> {
    /// The tests that have come before this one in rounds where it passed. `None` if it never has.
    pub harmless: Option<HashSet<&'a str>>,
    /// The earlier tests of each failure so far.
    pub polluters: Vec<Vec<&'a String>>,
    /// The tests without which this one fails anyway.
    pub needs: &'a [String],
}

enum Answer {
    Seen(Box<Sighting>),
    NotSeen,
    /// The tests could not be run as they were asked for.
    NotTried,
}

pub(super) struct Investigation<'a> {
    pub runner: &'a Runner,
    pub suite: &'a Suite,
    pub budget: u32,
    pub tell: &'a dyn Fn(Update<'_>),
}

impl Investigation<'_> {
    fn look_for(&self, wanted: &Symptom, selection: &Selection, settings: &Settings) -> Result<Answer, Stop> {
        match self.suite.run(self.runner, selection, settings) {
            Ok(outcome) => Ok(match outcome.symptoms().into_iter().find(|symptom| wanted.recurs_as(symptom)) {
                Some(it) => Answer::Seen(Box::new(Sighting::new(it, self.suite, selection, settings, &outcome))),
                None if outcome.discrepancy.is_some() => Answer::NotTried,
                None => Answer::NotSeen,
            }),
            Err(Error::TooLong) => Ok(Answer::NotTried),
            // Whatever else is wrong will stop the next round too, with its message.
            Err(_) => Err(Stop),
        }
    }

    pub fn investigate(&self, mut best: Sighting, knowledge: &Knowledge<'_>) -> TestFailure {
        let wanted = best.symptom.clone();
        // Tests that run in turn give a sharper answer, if they will do.
        let one_thread = Settings { threads: 1, ..best.settings.clone() };
        if best.settings.threads > 1
            && let Ok(Answer::Seen(sighting)) = self.look_for(&wanted, &best.selection, &one_thread)
        {
            best = *sighting;
        }

        let (order, whole, settings) = (best.order.clone(), best.selection.clone(), best.settings.clone());
        let mut smallest_untried = usize::MAX;
        let mut shrunk = shrink::shrink(&self.problem(&best, knowledge), &mut |places| {
            (self.tell)(Update::Shrinking { cause: &wanted.cause, tests: places.len() });
            let part = Selection::Only(places.iter().map(|&place| order[place].clone()).collect());
            // Only the round's own selection is sure to give its order again.
            match self.look_for(&wanted, if places.len() == order.len() { &whole } else { &part }, &settings)? {
                Answer::Seen(sighting) => {
                    best = *sighting;
                    return Ok(true);
                }
                Answer::NotTried => smallest_untried = smallest_untried.min(places.len()),
                Answer::NotSeen => {}
            }
            Ok(false)
        });
        // A test that ran without being asked for has not been shown to be needed.
        let ran = best.order.iter().collect::<HashSet<_>>().len();
        shrunk.minimal &= ran <= shrunk.best.len() && shrunk.best.len() < smallest_untried;
        if shrunk.minimal
            && let Some(in_turn) = self.with_victim_last(&best)
        {
            let failure = self.investigate(in_turn, knowledge);
            return TestFailure { shrink_runs: shrunk.runs + failure.shrink_runs, ..failure };
        }
        if shrunk.minimal {
            let _ = self.simplify(&wanted, &mut best, &shrunk);
        }
        TestFailure { needs: knowledge.needs.to_vec(), ..best.into_failure(self.suite, self.runner, &shrunk) }
    }

    /// Of tests that run side by side, the victim may start first and still come too late. Runs them in turn instead.
    fn with_victim_last(&self, Sighting { symptom, settings, order, .. }: &Sighting) -> Option<Sighting> {
        let victim = symptom.test.as_ref().filter(|&victim| settings.threads > 1 && order.last() != Some(victim))?;
        let order = order.iter().filter(|&test| test != victim).chain([victim]).cloned().collect();
        match self.look_for(symptom, &Selection::Only(order), &Settings { threads: 1, ..settings.clone() }) {
            Ok(Answer::Seen(sighting)) => Some(*sighting),
            _ => None,
        }
    }

    fn problem(&self, Sighting { symptom, order, .. }: &Sighting, knowledge: &Knowledge<'_>) -> Problem {
        let place: HashMap<&str, usize> = order.iter().map(String::as_str).zip(0..).collect();
        let places =
            |tests: &[&String]| tests.iter().map(|test| place.get(test.as_str()).copied()).collect::<Option<_>>();
        let victim = symptom.test.as_deref().filter(|_| symptom.needs_its_test()).and_then(|it| place.get(it).copied());

        // A test that has passed before is unlikely to fail alone, and the last step of shrinking tries that anyway.
        let involved = places(&symptom.involved.iter().collect::<Vec<_>>());
        let mut hints = Vec::from_iter(involved.filter(|_| victim.is_none() || knowledge.harmless.is_none()));
        hints.extend(knowledge.polluters.iter().filter(|tests| !tests.is_empty()).filter_map(|tests| places(tests)));
        let is_harmless = |&place: &usize| knowledge.harmless.as_ref().is_some_and(|it| it.contains(&*order[place]));
        let cleared = (0..order.len()).filter(is_harmless).collect();
        let kept = knowledge.needs.iter().filter_map(|test| place.get(test.as_str()).copied()).chain(victim).collect();
        Problem { length: order.len(), kept, hints, cleared, budget: self.budget, reruns: reruns(symptom.kind) }
    }

    /// Drops the pressure that the failure does not need, and the tests that only came after it.
    fn simplify(&self, wanted: &Symptom, best: &mut Sighting, shrunk: &Shrunk) -> Result<(), Stop> {
        let plain = Settings { allocator: None, ..best.settings.clone() };
        let only = if best.order.is_empty() { best.selection.clone() } else { Selection::Only(best.order.clone()) };
        if (&plain, &only) == (&best.settings, &best.selection) || shrunk.reproduced < shrunk.tried {
            return Ok(());
        }
        let mut latest = None;
        for _ in 0..shrunk.tried {
            let Answer::Seen(sighting) = self.look_for(wanted, &only, &plain)? else { return Ok(()) };
            latest = Some(*sighting);
        }
        if let Some(sighting) = latest {
            *best = sighting;
        }
        Ok(())
    }
}
