//! Which tests of a run have started and ended.

use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Passed,
    Failed,
    Skipped,
}

pub struct TestRun {
    pub name: Arc<str>,
    pub end: Option<End>,
    /// How many tests had started by the time that it ended.
    pub started_by_end: usize,
    /// What the harness captured of its failure, or else where its output is in the log.
    pub captured: String,
    pub logged: Range<u64>,
}

/// One line of those in which a harness says how it is getting on.
pub struct Line<'a> {
    pub text: &'a [u8],
    /// Where it is in the log, if the harness writes there.
    pub in_log: Option<Range<u64>>,
}

impl<'a> Line<'a> {
    /// The line from `marker` on. A test may have printed something before that without ending its own line.
    pub fn from(&self, marker: &str) -> Option<&'a [u8]> {
        memmem::find(self.text, marker.as_bytes()).map(|at| &self.text[at..])
    }

    pub fn after(&self, marker: &str) -> Option<&'a [u8]> {
        self.from(marker).map(|rest| &rest[marker.len()..])
    }
}

#[derive(Default)]
pub struct Progress {
    /// In the order in which they started.
    pub tests: Vec<TestRun>,
    pub running: Vec<usize>,
    /// Failures that belong to no one test, such as that of a suite's own setting up, in words.
    pub other_failures: Vec<String>,
    /// How many starts and ends there have been.
    pub steps: u64,
    /// The harness has got to its end.
    pub finished: bool,
    /// Some tests are known only from a report that does not have their order.
    pub lacks_order: bool,
    /// The signal that the harness has caught. Its handler may then die of another.
    pub caught_signal: Option<i32>,
}

impl Progress {
    pub fn start(&mut self, name: &str, line: &Line<'_>) {
        self.steps += 1;
        self.running.push(self.tests.len());
        let logged = line.in_log.as_ref().map_or(0, |place| place.end)..u64::MAX;
        self.tests.push(TestRun { name: name.into(), end: None, started_by_end: 0, captured: String::new(), logged });
    }

    pub fn end(&mut self, name: &str, end: End, captured: String, line: &Line<'_>) {
        let Some(place) = self.running.iter().position(|&index| *self.tests[index].name == *name) else { return };
        self.steps += 1;
        let (started, test) = (self.tests.len(), &mut self.tests[self.running.remove(place)]);
        (test.end, test.started_by_end, test.captured) = (Some(end), started, captured);
        test.logged.end = line.in_log.as_ref().map_or(u64::MAX, |place| place.start);
    }

    /// The name of a test that is running, the earliest if there are several.
    pub fn current(&self) -> Option<Arc<str>> {
        self.running.first().map(|&index| Arc::clone(&self.tests[index].name))
    }

    /// Adds a test that is known of only now that it is over.
    pub fn add_finished(&mut self, name: &str, end: Option<End>, captured: String) {
        let started_by_end = self.tests.len() + 1;
        self.tests.push(TestRun { name: name.into(), end, started_by_end, captured, logged: 0..u64::MAX });
    }

    /// The tests that have started, and whose end, if they have had one, is `wanted`.
    pub fn names(&self, wanted: impl Fn(Option<End>) -> bool) -> impl Iterator<Item = &str> {
        self.tests.iter().filter(move |test| wanted(test.end)).map(|test| &*test.name)
    }
}
