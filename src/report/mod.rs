//! Shows a verdict to people and to programs. It decides nothing.

mod notes;
mod stack;
mod terminal;

use serde::Serialize;

use crate::check::{self, Cause, Rule, Severity, Verdict};
use crate::symbolize::{Location, Symbolizer};
use crate::trace::{Exit, Run, Watchpoints};

/// A run's verdict with its stacks named. Its serialised form is the `--json` file, which `docs/check.md` describes.
#[derive(Debug, Serialize)]
pub struct Report {
    schema: u32,
    registered: u64,
    unregistered: u64,
    findings: Vec<Finding>,
    exit_code: Option<i32>,
    exit_signal: Option<i32>,
    timed_out: bool,
    races: Races,
    notes: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Finding {
    rule: Rule,
    severity: Severity,
    count: u64,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
    #[serde(skip)]
    reason: Option<&'static str>,
    effect: String,
    fix: &'static str,
    follows: Option<usize>,
    events: Vec<Event>,
}

#[derive(Debug, Serialize)]
struct Event {
    role: &'static str,
    process: u32,
    thread: u32,
    /// In hexadecimal, since JSON's numbers do not hold 64 bits everywhere.
    key: Option<String>,
    functions: Vec<String>,
    #[serde(skip)]
    code: Option<String>,
    stack: Vec<Location>,
}

#[derive(Debug, Serialize)]
struct Races {
    threads: usize,
    stops: u64,
    holds: u64,
    held_ms: u128,
    sites: usize,
    sites_held: usize,
    watchpoints: bool,
}

impl Report {
    pub fn new(verdict: &Verdict, run: &Run, symbolizer: &mut Symbolizer<'_>) -> Self {
        let (exit_code, exit_signal) = match run.exit {
            Exit::Code(code) => (Some(code), None),
            Exit::Signal(signal) => (None, Some(signal)),
        };
        Self {
            schema: 1,
            registered: verdict.registered,
            unregistered: verdict.unregistered,
            findings: verdict.findings.iter().map(|finding| Finding::new(finding, symbolizer)).collect(),
            exit_code,
            exit_signal,
            timed_out: run.timed_out,
            races: Races {
                threads: run.races.threads,
                stops: run.races.chances,
                holds: run.races.holds,
                held_ms: run.races.held_for.as_millis(),
                sites: run.races.sites,
                sites_held: run.races.sites_held,
                watchpoints: run.races.watchpoints == Watchpoints::Working,
            },
            notes: notes::notes(verdict, run),
        }
    }
}

impl Finding {
    fn new(finding: &check::Finding, symbolizer: &mut Symbolizer<'_>) -> Self {
        let check::Explanation { message, reason, effect, fix } = finding.explanation.clone();
        let events = finding.evidence.iter().map(|evidence| Event {
            role: evidence.role,
            process: evidence.site.process,
            thread: evidence.site.thread,
            key: evidence.key.map(|key| key.to_string()),
            functions: evidence.image.as_ref().map(|image| image.functions.clone()).unwrap_or_default(),
            code: evidence.image.as_ref().map(|image| image.name()),
            stack: symbolizer.stack(&evidence.site.stack),
        });
        let &check::Finding { rule, severity, count, cause, follows, .. } = finding;
        Self { rule, severity, count, message, cause, reason, effect, fix, follows, events: events.collect() }
    }
}

/// "1 error", "2 errors".
fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
