//! A finding with its stacks named. Its serialised form is in JSON reports, which every later release must read.

use serde::{Deserialize, Serialize};

use super::event::NamedEvent;
use super::known;
use crate::detector::check::{self, Cause, Rule, Severity};
use crate::detector::trace::{Frame, Names};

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
    pub events: Vec<NamedEvent>,
}

impl Finding {
    pub(super) fn new(finding: &check::Finding, names: &mut dyn Names) -> Self {
        let check::Explanation { mut message, reason, effect, fix } = finding.explanation.clone();
        let events: Vec<_> = finding.evidence.iter().map(|evidence| NamedEvent::new(evidence, names)).collect();
        let &check::Finding { rule, severity, count, cause, follows, .. } = finding;
        if let [NamedEvent { test: Some(first), .. }, NamedEvent { test: Some(second), .. }, ..] = &events[..]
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
