//! Follows GoogleTest's console output. The tests share it, and so does any GoogleTest program that one of them runs.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use crate::detector::stress::harness::{Reader, xml};
use crate::detector::stress::progress::{End, Line, Progress};

/// The XML report in a run's folder. GoogleTest writes it at its end, and children do not inherit the flag for it.
pub const RESULTS: &str = "results.xml";

/// It begins the first line of a run and the first line of its summary.
const BANNER: &str = "[==========] ";
const START: &str = "[ RUN      ] ";
const FAILED: &str = "[  FAILED  ] ";
const FIXTURE_FAILED: &str = ": SetUpTestSuite or TearDownTestSuite";
const ENDINGS: [(&str, End); 3] =
    [("[       OK ] ", End::Passed), (FAILED, End::Failed), ("[  SKIPPED ] ", End::Skipped)];

#[derive(Default)]
pub struct Console {
    /// How many tests the run has said that it has.
    announced: Option<usize>,
    /// A child that was started between two tests is running.
    in_child: bool,
    /// A child has started a test with the name of the one that is running.
    has_twin: bool,
    /// The end of that name. It is the child's if a summary follows, and the parent's if the child has died.
    doubtful_end: Option<End>,
}

impl Reader for Console {
    fn read_line(&mut self, line: &Line<'_>, progress: &mut Progress) {
        match progress.current() {
            Some(test) => self.read_during(&test, line, progress),
            None => self.read_between(line, progress),
        }
    }

    /// A test may have redirected or garbled the output, and a program may print in a way of its own.
    fn conclude(&mut self, progress: &mut Progress, folder: &Path) {
        let is_whole = progress.finished && self.announced == Some(progress.tests.len());
        if !is_whole && let Ok(results) = fs::read(folder.join(RESULTS)) {
            complete(progress, &crate::text::decode_lossy(&results));
        }
    }
}

impl Console {
    /// GoogleTest runs one test at a time, so the markers of other tests are a child's.
    fn read_during(&mut self, test: &str, line: &Line<'_>, progress: &mut Progress) {
        let is_about_test = |marker| {
            matches!(line.after(marker).and_then(|it| it.strip_prefix(test.as_bytes())), Some([] | [b' ' | b',', ..]))
        };
        if line.after(BANNER).is_some() {
            self.doubtful_end = None;
        } else if let Some(end) = self.doubtful_end.take_if(|_| line.after(START).is_some()) {
            progress.end(test, end, String::new(), line);
            self.read_between(line, progress);
        } else if is_about_test(START) {
            self.has_twin = true;
        } else if let Some((_, end)) = ENDINGS.into_iter().find(|(marker, _)| is_about_test(marker)) {
            self.doubtful_end = std::mem::take(&mut self.has_twin).then_some(end);
            if self.doubtful_end.is_none() {
                progress.end(test, end, String::new(), line);
            }
        }
    }

    fn read_between(&mut self, line: &Line<'_>, progress: &mut Progress) {
        let after = |marker| line.after(marker).map(String::from_utf8_lossy);
        if let Some(banner) = after(BANNER) {
            match banner.strip_prefix("Running ") {
                Some(_) if self.announced.is_some() && !progress.finished => self.in_child = true,
                Some(count) => {
                    (self.announced, progress.finished) =
                        (count.split(' ').next().and_then(|it| it.parse().ok()), false);
                }
                None => progress.finished |= !std::mem::take(&mut self.in_child),
            }
        } else if self.in_child {
        } else if let Some(test) = after(START) {
            progress.finished = false;
            progress.start(&test, line);
        } else if let Some(suite) = after(FAILED).as_deref().and_then(|it| it.strip_suffix(FIXTURE_FAILED)) {
            progress.other_failures.push(format!("SetUpTestSuite or TearDownTestSuite of {suite} failed"));
        }
    }
}

/// A test as the XML report has it.
struct Reported {
    name: String,
    /// `None` if it never started.
    end: Option<End>,
    messages: String,
}

fn reported(results: &str) -> Vec<Reported> {
    let mut tests = Vec::new();
    for tag in xml::tags(results) {
        if tag.name == "testcase" {
            // A test that never started has the epoch as its time, and a fixture's failure has no name.
            let has_started = tag.get("status") == "run" && !tag.get("timestamp").starts_with("19");
            let end = if tag.get("result") == "skipped" { End::Skipped } else { End::Passed };
            let name = format!("{}.{}", tag.get("classname"), tag.get("name"));
            let end = (has_started && !tag.get("name").is_empty()).then_some(end);
            tests.push(Reported { name, end, messages: String::new() });
        } else if let Some(test) = tests.last_mut().filter(|_| tag.name == "failure") {
            test.end = test.end.and(Some(End::Failed));
            test.messages.extend([tag.get("message"), "\n"]);
        }
    }
    tests.retain(|test| test.end.is_some());
    tests
}

/// Adds what the console has missed, unless a child that was given its parent's flags has written the report.
fn complete(progress: &mut Progress, results: &str) {
    let mut unseen = reported(results);
    let names: HashSet<&str> = unseen.iter().map(|test| test.name.as_str()).collect();
    if !progress.names(|_| true).all(|test| names.contains(test)) {
        return;
    }
    let seen: HashSet<String> = progress.names(|_| true).map(str::to_owned).collect();
    let (current, nowhere) = (progress.current(), Line { text: b"", in_log: None });
    for test in unseen.extract_if(.., |test| seen.contains(&test.name)) {
        if let Some(end) = test.end.filter(|_| current.as_deref() == Some(&test.name)) {
            progress.end(&test.name, end, test.messages, &nowhere);
        }
    }
    // The report has its suites in the order of their registration, so any test may have come before one that failed.
    unseen.sort_by_key(|test| test.end == Some(End::Failed));
    (progress.finished, progress.lacks_order) = (true, !unseen.is_empty());
    for test in unseen {
        progress.add_finished(&test.name, test.end, test.messages);
    }
}
