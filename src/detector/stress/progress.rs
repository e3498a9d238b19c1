//! Follows which tests have started and ended, from what their harness writes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use memchr::memmem;
use serde::Deserialize;

use super::output::{LOG, Output};
use crate::detector::report::stress::Harness;
use crate::detector::trace::Event;

/// In a run's folder: what our pytest plugin writes.
pub(super) const PYTEST_EVENTS: &str = "events";
/// GoogleTest makes this file as it starts, and deletes it if it gets to its end.
pub(super) const GTEST_RUNNING: &str = "running";

/// Of a longer line, only the end is kept. Markers follow what a test has printed without ending its line.
const LINE_LIMIT: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Passed,
    Failed,
    Skipped,
}

pub(super) struct TestRun {
    pub name: Arc<str>,
    pub end: Option<End>,
    /// How many tests had started by the time that it ended.
    pub started_by_end: usize,
    /// What the harness captured of its failure, or else where its output is in the log.
    pub captured: String,
    pub logged: Range<u64>,
}

/// libtest's JSON, which our pytest plugin writes too.
#[derive(Deserialize)]
struct Line {
    name: String,
    event: String,
    #[serde(default)]
    stdout: String,
    #[serde(default)]
    message: String,
}

pub(super) struct Progress {
    pub harness: Harness,
    file: File,
    /// The start of a line that has not ended yet, and where in the file that is.
    partial: Vec<u8>,
    offset: u64,
    /// In the order in which they started.
    pub tests: Vec<TestRun>,
    pub running: Vec<usize>,
    /// The GoogleTest suites whose own setting up or tearing down has failed.
    pub broken_suites: Vec<String>,
    /// How many starts and ends there have been.
    pub steps: u64,
    /// The harness has got to its end.
    pub finished: bool,
}

impl Progress {
    pub fn open(harness: Harness, folder: &Path) -> io::Result<Self> {
        let file = File::open(folder.join(if harness == Harness::Pytest { PYTEST_EVENTS } else { LOG }))?;
        Ok(Self {
            harness,
            file,
            partial: Vec::new(),
            offset: 0,
            tests: Vec::new(),
            running: Vec::new(),
            broken_suites: Vec::new(),
            steps: 0,
            finished: harness == Harness::Command,
        })
    }

    /// Reads what has been written since the last call. A program that writes on meanwhile does not keep it here.
    pub fn catch_up(&mut self, output: &Output) -> io::Result<()> {
        const CHUNK: u64 = 1 << 20;
        output.drain()?;
        let length = if self.harness == Harness::Command { 0 } else { self.file.metadata()?.len() };
        while self.offset + (self.partial.len() as u64) < length {
            let (mut bytes, mut done) = (std::mem::take(&mut self.partial), 0);
            let known = bytes.len();
            let read = self.file.by_ref().take(CHUNK).read_to_end(&mut bytes)?;
            for end in memchr::memchr_iter(b'\n', &bytes[known..]).map(|at| known + at + 1) {
                self.line(bytes[done..end].trim_ascii_end(), self.offset + done as u64..self.offset + end as u64);
                done = end;
            }
            done = if bytes.len() - done > LINE_LIMIT { bytes.len() - LINE_LIMIT / 2 } else { done };
            bytes.drain(..done);
            (self.partial, self.offset) = (bytes, self.offset + done as u64);
            if read == 0 {
                break;
            }
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8], place: Range<u64>) {
        let after = |marker: &str| memmem::find(line, marker.as_bytes()).map(|at| &line[at + marker.len()..]);
        if self.harness != Harness::Gtest {
            self.finished |= after(r#"{ "type": "suite", "event": "#).is_some_and(|it| !it.starts_with(b"\"started"));
            let json = memmem::find(line, br#"{ "type": "test", "#).map(|at| &line[at..]);
            let Some(line) = json.and_then(|json| serde_json::from_slice::<Line>(json).ok()) else { return };
            let end = match line.event.as_str() {
                "started" => return self.start(&line.name, place.end),
                "ok" => End::Passed,
                "failed" => End::Failed,
                "ignored" => End::Skipped,
                _ => return,
            };
            return self.end(&line.name, end, line.stdout + &line.message, place.start);
        }
        // GoogleTest runs one test at a time, so other markers meanwhile are from some program that the test has run.
        let Some(name) = self.running.first().map(|&index| Arc::clone(&self.tests[index].name)) else {
            let suite = after("[  FAILED  ] ").and_then(|it| it.strip_suffix(b": SetUpTestSuite or TearDownTestSuite"));
            self.broken_suites.extend(suite.map(|name| String::from_utf8_lossy(name).into_owned()));
            return after("[ RUN      ] ")
                .into_iter()
                .for_each(|it| self.start(&String::from_utf8_lossy(it), place.end));
        };
        for (marker, end) in
            [("[       OK ] ", End::Passed), ("[  FAILED  ] ", End::Failed), ("[  SKIPPED ] ", End::Skipped)]
        {
            if matches!(after(marker).and_then(|it| it.strip_prefix(name.as_bytes())), Some([] | [b' ' | b',', ..])) {
                self.end(&name, end, String::new(), place.start);
            }
        }
    }

    fn start(&mut self, name: &str, at: u64) {
        self.steps += 1;
        self.running.push(self.tests.len());
        let logged = if self.harness == Harness::Pytest { 0 } else { at }..u64::MAX;
        self.tests.push(TestRun { name: name.into(), end: None, started_by_end: 0, captured: String::new(), logged });
    }

    fn end(&mut self, name: &str, end: End, captured: String, at: u64) {
        let Some(place) = self.running.iter().position(|&index| *self.tests[index].name == *name) else { return };
        self.steps += 1;
        let (started, test) = (self.tests.len(), &mut self.tests[self.running.remove(place)]);
        (test.end, test.started_by_end, test.captured, test.logged.end) = (Some(end), started, captured, at);
    }
}

/// Says which test each event belongs to. It must hear of each while its thread is still stopped.
pub struct Attribution {
    output: Output,
    progress: Progress,
    /// The test that each thread was born in.
    owners: HashMap<u32, usize>,
}

impl Attribution {
    pub fn new(harness: Harness, folder: &Path) -> io::Result<Self> {
        Ok(Self { output: Output::open(folder)?, progress: Progress::open(harness, folder)?, owners: HashMap::new() })
    }

    /// The test that a thread was born in, while that lasts. A log that cannot be read leaves events without one.
    fn owner(&mut self, thread: u32) -> Option<usize> {
        self.progress.catch_up(&self.output).ok()?;
        self.owners.get(&thread).copied().filter(|test| self.progress.running.contains(test))
    }

    /// libtest announces a test just before it makes that test's thread.
    pub fn birth(&mut self, parent: u32, child: u32) {
        let owner = self.owner(parent).or(self.progress.running.last().copied());
        self.owners.extend(owner.map(|owner| (child, owner)));
    }

    pub fn attribute(&mut self, event: &mut Event) {
        for site in event.sites() {
            let owner = self.owner(site.thread);
            let only = if let [only] = self.progress.running[..] { Some(only) } else { None };
            site.test = owner.or(only).map(|test| Arc::clone(&self.progress.tests[test].name));
        }
    }
}
