//! A finding with its stacks named. Its serialised form is in JSON reports, which every later release must read.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::event::NamedEvent;
use super::{known, narrowing, stack};
use crate::detector::check::{self, Cause, Role, Rule, Severity};
use crate::detector::trace::{Address, Frame, Names, Site};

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
    /// The first few of the `process_count` processes that it has happened in.
    #[serde(default)]
    pub processes: Vec<FaultyProcess>,
    #[serde(default)]
    pub process_count: usize,
    /// Every test that is at fault in some occurrence.
    #[serde(default)]
    pub guilty_tests: BTreeSet<String>,
    /// The lines that would suppress it.
    #[serde(default)]
    pub suppressions: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub perf_names: Vec<PerfName>,
}

/// A line of a perf map, or a load in a jitdump, that a finding is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PerfName {
    pub name: String,
    /// An address in its code, in hexadecimal.
    pub address: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FaultyProcess {
    pub process: u32,
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
}

/// How a finding stands to the one that it is listed under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    BeganWith,
    Also,
    LeadsTo,
}

impl Relation {
    /// That of `findings[index]`, unless it is a root cause.
    pub fn of(findings: &[Finding], index: usize) -> Option<Self> {
        let root = findings[index].follows?;
        if findings[index].rule != Rule::KeyFreed {
            return Some(Self::LeadsTo);
        }
        // A key's memory is freed before anything comes of that, though what comes of it is reported first.
        let earlier = findings.get(root..index).unwrap_or_default();
        Some(if earlier.iter().any(|it| it.rule == Rule::KeyFreed) { Self::Also } else { Self::BeganWith })
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::BeganWith => "began with",
            Self::Also => "also",
            Self::LeadsTo => "leads to",
        }
    }
}

impl From<&Site> for FaultyProcess {
    fn from(site: &Site) -> Self {
        Self { process: site.process, command: site.command.to_vec(), test: site.test.as_deref().map(str::to_owned) }
    }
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

    pub fn new(finding: &check::Finding, has_jit_loader: bool, names: &mut dyn Names) -> Self {
        let events: Vec<_> = finding.evidence.iter().map(|evidence| NamedEvent::new(evidence, names)).collect();
        let &check::Finding { rule, severity, count, cause, follows, .. } = finding;
        let listener_is_attached = events.first().is_some_and(known::is_through_attached_listener);
        let is_runtime_dylds = events.first().is_some_and(known::is_through_runtime_dyld);
        let seen = check::Circumstances { has_jit_loader, listener_is_attached, is_runtime_dylds };
        let check::Explanation { mut message, reason, effect, fix } = finding.fault.explain(seen);
        let mut tests = events.iter().filter(|event| event.role != Role::Freed).map(|event| &event.test);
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
        let suppressions = narrowing::lines(finding, names);
        let known = known::fault_of_llvm(&finding.fault, &events, &suppressions);
        let perf_name = |(name, at): (&str, Option<Address>)| PerfName {
            name: name.to_owned(),
            address: at.map(|at| at.to_string()),
        };
        let guilty_tests = finding.culprits.iter().filter_map(|culprit| culprit.event.as_ref()?.site.test.as_deref());
        Self {
            rule,
            severity,
            count,
            message,
            cause,
            reason,
            effect,
            fix,
            known,
            origin,
            follows,
            events,
            processes: finding.processes.listed.iter().map(FaultyProcess::from).collect(),
            process_count: finding.processes.count(),
            guilty_tests: guilty_tests.map(str::to_owned).collect(),
            suppressions,
            perf_names: finding.fault.perf_names().into_iter().map(perf_name).collect(),
        }
    }

    /// What it has in common with the same fault in another run, also after a rebuild.
    pub(super) fn identity(&self) -> String {
        // Which stacks meet in a race is chance. So is which caller comes first, so only the innermost function counts.
        let culprit = self.events.first().filter(|_| !self.rule.has_chance_stacks());
        let own = culprit.iter().flat_map(|event| stack::own_frames(&event.stack)).flat_map(|at| &at.function);
        let test = self.events.first().and_then(|event| event.test.as_ref()).filter(|_| self.rule == Rule::TestLeak);
        let names = Vec::from_iter(own.take(1).chain(test).map(String::as_str));
        format!("{} {:?} {}", self.rule, self.cause, names.join(" "))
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
