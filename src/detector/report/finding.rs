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
    /// Names the stacks of a verdict's findings. `has_jit_loader` says that the program has that part of LLVM.
    pub(super) fn all(findings: &[check::Finding], has_jit_loader: bool, names: &mut dyn Names) -> Vec<Self> {
        let mut all: Vec<_> = findings.iter().map(|finding| Self::new(finding, has_jit_loader, names)).collect();
        // What a consequence's stacks show of LLVM's part in the fault holds for its root cause too.
        for index in 0..all.len() {
            if let Self { rule: Rule::KeyFreed, follows: Some(root), known: Some(ref known), .. } = all[index] {
                all[root].known = Some(known.clone());
            }
        }
        all
    }

    fn new(finding: &check::Finding, has_jit_loader: bool, names: &mut dyn Names) -> Self {
        let events: Vec<_> = finding.evidence.iter().map(|evidence| NamedEvent::new(evidence, names)).collect();
        let &check::Finding { rule, severity, count, cause, follows, .. } = finding;
        let listener_is_attached = events.first().is_some_and(known::is_through_attached_listener);
        let is_runtime_dylds = events.first().is_some_and(known::is_through_runtime_dyld);
        let seen = check::Circumstances { has_jit_loader, listener_is_attached, is_runtime_dylds };
        let check::Explanation { mut message, reason, effect, fix } = finding.fault.explain(seen);
        let mut tests = events.iter().filter(|event| event.role != "freed").map(|event| &event.test);
        if let (Some(Some(first)), Some(Some(second))) = (tests.next(), tests.next())
            && (rule.shows_a_leak() || rule.shows_a_leaked_table())
            && first != second
        {
            let what = if rule.shows_a_leak() { "entry" } else { "table" };
            message += &format!(": test {first} left this {what}; test {second} ran into it");
        }
        let place = |frame: &Frame| Some(format!("{}+{:#x}", frame.module.as_ref()?.name(), frame.address));
        let origin = finding.origin.as_ref().and_then(place);
        let reason = reason.map(str::to_owned);
        let known = known::fault_of_llvm(&finding.fault, &events).map(str::to_owned);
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
