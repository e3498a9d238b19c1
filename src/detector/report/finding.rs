//! A finding with its stacks named. Its serialised form is in JSON reports, which every later release must read.

use serde::{Deserialize, Serialize};

use super::known;
use crate::detector::check::{self, Cause, Rule, Severity};
use crate::detector::trace::{Frame, Location, Names};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub count: u64,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub effect: String,
    pub fix: String,
    /// Says which of LLVM's own faults it is, and the way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known: Option<String>,
    /// The call that registered the entry at fault, as `MODULE+OFFSET`.
    pub origin: Option<String>,
    pub follows: Option<usize>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub role: String,
    pub process: u32,
    pub thread: u32,
    pub time_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// In hexadecimal, since JSON's numbers do not hold 64 bits everywhere.
    pub key: Option<String>,
    pub functions: Vec<String>,
    /// What to call the JIT code concerned.
    pub code: Option<String>,
    pub stack: Vec<Location>,
}

impl Finding {
    pub(super) fn new(finding: &check::Finding, names: &mut dyn Names) -> Self {
        let check::Explanation { mut message, reason, effect, fix } = finding.explanation.clone();
        let events = finding.evidence.iter().map(|evidence| Event {
            role: evidence.role.to_owned(),
            process: evidence.site.process,
            thread: evidence.site.thread,
            time_ns: evidence.site.time,
            test: evidence.site.test.as_deref().map(str::to_owned),
            key: evidence.key.map(|key| key.to_string()),
            functions: evidence.image.as_ref().map(|image| image.functions.clone()).unwrap_or_default(),
            code: evidence.image.as_ref().map(|image| image.name()),
            stack: names.stack(&evidence.site.stack),
        });
        let events: Vec<_> = events.collect();
        let &check::Finding { rule, severity, count, cause, follows, .. } = finding;
        if let [Event { test: Some(first), .. }, Event { test: Some(second), .. }, ..] = &events[..]
            && rule.shows_a_leak()
            && first != second
        {
            message += &format!(": test {first} left this entry; test {second} ran into it");
        }
        let place = |frame: &Frame| Some(format!("{}+{:#x}", frame.module.as_ref()?.name(), frame.address));
        let origin = finding.origin.as_ref().and_then(place);
        let (reason, fix) = (reason.map(str::to_owned), fix.to_owned());
        let known = known::fault_of_llvm(rule, &events).map(str::to_owned);
        Self { rule, severity, count, message, cause, reason, effect, fix, known, origin, follows, events }
    }

    /// The tests that made its events, each once.
    pub fn tests(&self) -> Vec<String> {
        let mut tests = Vec::new();
        for test in self.events.iter().flat_map(|event| &event.test) {
            tests.extend((!tests.contains(test)).then(|| test.clone()));
        }
        tests
    }
}
