//! A stress report as JUnit XML: a case for each test, and one for each failure that is no single test's.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::stress::{StressReport, SuiteRecord, TestFailure};
use super::words::Inert;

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

impl StressReport {
    pub fn write_junit(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut report = quick_junit::Report::new("jitsan stress");
        report.add_test_suites(self.suites.iter().map(|suite| self.junit_suite(suite)));
        if let Some(error) = &self.error {
            let (mut suite, mut status) =
                (TestSuite::new("jitsan"), TestCaseStatus::non_success(NonSuccessKind::Error));
            status.set_message("stopped early").set_description(inert_lines(error));
            suite.add_test_case(TestCase::new("stress", status));
            report.add_test_suite(suite);
        }
        report.serialize(out).map_err(io::Error::other)
    }

    fn junit_suite(&self, suite: &SuiteRecord) -> TestSuite {
        let mut by_case = HashMap::<&str, Vec<&TestFailure>>::new();
        let mut names: Vec<&str> = suite.cases().iter().map(String::as_str).collect();
        for failure in self.all_failures().filter(|failure| failure.suite == suite.name) {
            let name = failure.test.as_ref().unwrap_or(&suite.name);
            names.extend((!names.contains(&name.as_str())).then_some(name.as_str()));
            by_case.entry(name).or_default().push(failure);
        }
        let [not_run, unexamined] = [&suite.not_run, &self.unexamined].map(|it| it.iter().collect::<HashSet<_>>());
        let case = |name: &str| {
            let status = match by_case.get(name) {
                Some(failures) => {
                    let mut text = anstream::StripStream::new(Vec::new());
                    failures.iter().for_each(|failure| drop(failure.write_text(&mut text)));
                    failed(failures[0].headline(), String::from_utf8_lossy(&text.into_inner()).into_owned())
                }
                None if unexamined.contains(&format!("test {name}")) => failed("not shrunk".to_owned(), String::new()),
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
