//! What went wrong in one run, in terms that can be compared with another's.

use super::outcome::Outcome;
use super::output;
use super::progress::{End, TestRun};
use crate::detector::check::Severity;
use crate::detector::report::stress::Kind;
use crate::detector::report::{Finding, signal_name};

#[derive(Clone)]
pub(super) struct Symptom {
    pub kind: Kind,
    /// The same in every run that shows the same thing.
    pub cause: String,
    pub message: String,
    /// The test that it happened to.
    pub test: Option<String>,
    /// The tests that are known to have a part in it.
    pub involved: Vec<String>,
    /// How many of the run's tests had started by then.
    pub started: usize,
    pub output: String,
    /// How the process ended, if that is what this is.
    ending: Option<String>,
}

impl Symptom {
    /// A finding's cause is the code that registered the entry, whichever test then runs into it and in whatever way.
    fn of_finding(finding: &Finding, started: usize) -> Self {
        let what = match finding.rule {
            rule if rule.shows_a_leak() => "entry left".to_owned(),
            rule if rule.shows_a_leaked_table() => "unwind table left".to_owned(),
            rule => rule.to_string(),
        };
        Self {
            kind: Kind::Finding,
            cause: finding.origin.as_ref().map_or(what.clone(), |origin| format!("{what} by {origin}")),
            message: format!("{}: {}", finding.rule, finding.message),
            test: finding.tests().pop(),
            involved: finding.tests(),
            started,
            output: String::new(),
            ending: None,
        }
    }

    fn of_test(test: &TestRun, kind: Kind, how: &str, outcome: &Outcome) -> Self {
        Self {
            kind,
            cause: format!("test {}", test.name),
            message: format!("{} {how}", test.name),
            test: Some(test.name.to_string()),
            involved: vec![test.name.to_string()],
            started: if test.end.is_some() { test.started_by_end } else { outcome.progress.tests.len() },
            output: if test.captured.is_empty() {
                outcome.tail(test.logged.clone())
            } else {
                output::tail(&test.captured)
            },
            ending: test.end.is_none().then(|| how.to_owned()),
        }
    }

    /// A failure outside any one test.
    fn of_run(kind: Kind, message: String, outcome: &Outcome) -> Self {
        let (started, output) = (outcome.progress.tests.len(), outcome.tail(0..u64::MAX));
        Self { kind, cause: message.clone(), message, test: None, involved: Vec::new(), started, output, ending: None }
    }

    /// Makes the ending of a process the failure of one test.
    pub fn pin_on(&mut self, test: &str) {
        if let (None, Some(how)) = (&self.test, &self.ending) {
            (self.test, self.message) = (Some(test.to_owned()), format!("{test} {how}"));
        }
    }

    /// Whether every order that shows it must have its test.
    pub fn needs_its_test(&self) -> bool {
        self.kind != Kind::Finding
    }

    /// Whether `other` is this again. A crash among several tests shows as one test's once they run in turn.
    pub fn recurs_as(&self, other: &Self) -> bool {
        self.cause == other.cause || (self.test.is_none() && self.ending.is_some() && self.ending == other.ending)
    }
}

impl Outcome {
    pub(super) fn order(&self) -> Vec<String> {
        self.progress.tests.iter().map(|test| test.name.to_string()).collect()
    }

    /// Findings come first.
    pub(super) fn symptoms(&self) -> Vec<Symptom> {
        let (report, tests) = (&self.watched.report, &self.progress.tests);
        let errors = report.findings.iter().filter(|it| it.severity == Severity::Error && it.follows.is_none());
        let mut symptoms: Vec<_> = errors.map(|finding| Symptom::of_finding(finding, tests.len())).collect();
        let failed = tests.iter().filter(|test| test.end == Some(End::Failed));
        let mut failed: Vec<_> = failed.map(|test| Symptom::of_test(test, Kind::Failed, "failed", self)).collect();
        let others = self.progress.other_failures.iter();
        failed.extend(others.map(|message| Symptom::of_run(Kind::Failed, message.clone(), self)));
        let ending = self.ending(!failed.is_empty());
        symptoms.extend(failed.into_iter().chain(ending));
        symptoms
    }

    /// `excused` says that a failed test explains a status other than 0.
    fn ending(&self, excused: bool) -> Option<Symptom> {
        let (report, tests) = (&self.watched.report, &self.progress.tests);
        let running: Vec<_> = self.progress.running.iter().map(|&index| &tests[index]).collect();
        let signal = self.progress.caught_signal.or(report.exit_signal);
        let (kind, how) = match (&self.stuck, signal, report.exit_code.unwrap_or(0)) {
            (Some(stuck), ..) if report.timed_out => (Kind::TimedOut, stuck.clone()),
            (_, Some(signal), _) => (Kind::Crashed, format!("was killed by {}", signal_name(signal))),
            (.., code) if !running.is_empty() => (Kind::Crashed, format!("ended the process with status {code}")),
            (.., code) if !self.progress.finished => {
                (Kind::Crashed, format!("exited between tests with status {code}"))
            }
            (.., code) if code == 0 || excused => return None,
            (.., code) => (Kind::Failed, format!("exited with status {code}")),
        };
        Some(match running[..] {
            [only] => Symptom::of_test(only, kind, &how, self),
            _ => Symptom {
                involved: running.iter().map(|test| test.name.to_string()).collect(),
                ending: Some(how.clone()),
                ..Symptom::of_run(kind, format!("the process {how}"), self)
            },
        })
    }
}
