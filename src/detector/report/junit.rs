//! Reports as JUnit XML: a case for each test that is known, and one for whatever is no single test's.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::finding::Finding;
use super::run::Report;
use super::stress::{StressReport, SuiteRecord};
use super::terminal::plain;
use super::words::{Inert, file_name, signal_name};
use crate::detector::check::Severity;

fn inert(text: &str) -> String {
    Inert(text).to_string()
}

fn inert_lines(text: &str) -> String {
    text.split('\n').map(inert).collect::<Vec<_>>().join("\n")
}

fn failed(message: String, description: String) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    status.set_message(inert(&message)).set_description(inert_lines(&description));
    status
}

impl Report {
    /// `refusal` says why the run fails though it has no finding, if an option makes it.
    pub fn write_junit(&self, deny_warnings: bool, refusal: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
        let program = self.command.first().map_or("several runs", |program| file_name(program));
        let (mut by_test, mut whole) = (BTreeMap::<&str, Vec<&Finding>>::new(), Vec::new());
        for finding in &self.findings {
            finding.guilty_tests.iter().for_each(|test| by_test.entry(test).or_default().push(finding));
            whole.extend(finding.guilty_tests.is_empty().then_some(finding));
        }
        let case = |name: &str, findings: &[&Finding], otherwise: TestCaseStatus| {
            let text =
                plain(|out| findings.iter().try_for_each(|it| it.write_in_full(out).and_then(|()| writeln!(out))));
            let fails = findings.iter().find(|finding| deny_warnings || finding.severity == Severity::Error);
            let headline = fails.map(|it| format!("{}[{}]: {}", it.severity, it.rule, it.message));
            let mut case = TestCase::new(inert(name), headline.map_or(otherwise, |it| failed(it, text.clone())));
            case.set_classname(inert(program));
            case.system_out = (fails.is_none() && !text.is_empty()).then(|| inert_lines(&text).into());
            case
        };
        let mut suite = TestSuite::new(inert(program));
        suite.add_test_cases(by_test.iter().map(|(test, findings)| case(test, findings, TestCaseStatus::success())));
        suite.add_test_case(case(program, &whole, self.status_without_findings(refusal)));
        suite.set_system_err(inert_lines(&self.summary_lines().join("\n")));
        let mut report = quick_junit::Report::new("jitsan check");
        report.add_test_suite(suite).serialize(out).map_err(io::Error::other)
    }

    fn status_without_findings(&self, refusal: Option<&str>) -> TestCaseStatus {
        let ending = match (self.exit_signal, self.exit_code) {
            _ if self.timed_out => Some("the time limit ran out".to_owned()),
            (Some(signal), _) => Some(format!("the program was killed by {}", signal_name(signal))),
            (_, code) => code.filter(|&code| code != 0).map(|code| format!("the program ended with status {code}")),
        };
        let (mut status, message) = match refusal.map(str::to_owned).or(ending).or(self.incomplete.clone()) {
            Some(why) => (TestCaseStatus::non_success(NonSuccessKind::Error), why),
            None if self.counts.is_nothing() => (TestCaseStatus::skipped(), self.summary()),
            None => return TestCaseStatus::success(),
        };
        status.set_message(inert(&message));
        status
    }
}

impl StressReport {
    pub fn write_junit(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut report = quick_junit::Report::new("jitsan stress");
        report.add_test_suites(self.suites.iter().map(|suite| self.junit_suite(suite)));
        let mut rest = TestSuite::new("jitsan");
        if let Some(error) = &self.error {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
            status.set_message("stopped early").set_description(inert_lines(error));
            rest.add_test_case(TestCase::new("stress", status));
        }
        let homeless = self.unshrunk.iter().filter(|it| it.suite.is_none());
        rest.add_test_cases(homeless.map(|it| TestCase::new(inert(&it.cause), failed(it.headline(), String::new()))));
        report.add_test_suites((!rest.test_cases.is_empty()).then_some(rest));
        report.serialize(out).map_err(io::Error::other)
    }

    fn junit_suite(&self, suite: &SuiteRecord) -> TestSuite {
        // Each failure as its test, its headline and its whole text.
        let shrunk = self.all_failures().filter(|it| it.suite == suite.name);
        let shrunk = shrunk.map(|it| (&it.test, it.headline(), plain(|out| it.write_text(out))));
        let unshrunk = self.unshrunk.iter().filter(|it| it.suite.as_ref() == Some(&suite.name));
        let unshrunk = unshrunk.map(|it| (&it.test, it.headline(), format!("\n{}\n", it.headline())));

        let mut by_case = HashMap::<&str, (String, String)>::new();
        let mut names: Vec<&str> = suite.cases().iter().map(String::as_str).collect();
        for (test, headline, text) in shrunk.chain(unshrunk) {
            let name = test.as_ref().unwrap_or(&suite.name);
            names.extend((!names.contains(&name.as_str())).then_some(name.as_str()));
            by_case.entry(name).or_insert((headline, String::new())).1 += &text;
        }
        let not_run: HashSet<_> = suite.not_run.iter().collect();
        let case = |name: &str| {
            let status = match by_case.get(name) {
                Some((headline, text)) => failed(headline.clone(), text.clone()),
                None if self.rounds == 0 || not_run.contains(&name.to_owned()) => TestCaseStatus::skipped(),
                None => TestCaseStatus::success(),
            };
            let mut case = TestCase::new(inert(name), status);
            case.set_classname(inert(&suite.name));
            case
        };
        let mut cases = TestSuite::new(inert(&suite.name));
        cases.add_test_cases(names.into_iter().map(case));
        cases
    }
}
