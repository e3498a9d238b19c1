//! Events in, findings out. Nothing here reads a process.

#![forbid(unsafe_code)]

mod audits;
mod entries;
mod explanation;
mod fault;
mod findings;
mod freed_keys;
mod keys;
mod list;
mod opaque;
mod progress;
mod rule;
mod suppressions;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub use self::explanation::{Circumstances, Explanation};
pub use self::fault::Fault;
pub use self::findings::{Evidence, Finding};
use self::findings::{Findings, Occurrence};
use self::list::ListRules;
pub use self::rule::{Cause, Rule, Severity};
pub use self::suppressions::{Suppression, Suppressions};
use crate::detector::trace::{Event, ListEvent, ListId, Names, Notice, Observation, Site, Unchecked};

/// What a run's events add up to.
#[derive(Debug)]
pub struct Verdict {
    /// Calls of the hook, in all processes.
    pub registered: u64,
    pub unregistered: u64,
    /// Root causes, each followed by its consequences.
    pub findings: Vec<Finding>,
    pub unchecked: Unchecked,
    /// How many occurrences were left out of `findings`, and what each suppression matched.
    pub suppressed: u64,
    pub suppressions: Vec<Suppression>,
}

impl Verdict {
    pub fn saw_jit(&self) -> bool {
        self.registered + self.unregistered > 0 || !self.findings.is_empty() || self.suppressed > 0
    }
}

/// Follows the events of one run. It keeps only what is still registered, and one example of each fault's stacks.
#[derive(Default)]
pub struct Checker {
    lists: HashMap<ListId, ListRules>,
    findings: Findings,
    registered: u64,
    unregistered: u64,
}

impl Checker {
    pub fn observe(&mut self, event: Event) {
        match event {
            Event::List(event) => self.observe_list(event),
        }
    }

    fn observe_list(&mut self, ListEvent { list: id, what }: ListEvent) {
        match &what {
            Observation::Hook { site, notice: Notice::Register { .. }, .. } => {
                self.registered += 1;
                self.check_split(id, site);
            }
            Observation::Hook { notice: Notice::Unregister { .. }, .. } => self.unregistered += 1,
            _ => {}
        }
        match what {
            Observation::Opened { process, owner } => drop(self.lists.insert(id, ListRules::new(process, owner))),
            Observation::Forked { process, parent } => {
                let copy = self.lists.get(&parent).map(|parent| (id, parent.fork(process)));
                self.lists.extend(copy);
            }
            Observation::Closed => self.lists.remove(&id).into_iter().for_each(|list| list.close(&mut self.findings)),
            what => self.lists.get_mut(&id).into_iter().for_each(|list| list.observe(&what, &mut self.findings)),
        }
    }

    /// At a list's first registration, looks for another list of the same process that has had one.
    fn check_split(&mut self, id: ListId, site: &Site) {
        let Some(list) = self.lists.get(&id).filter(|list| list.first_use.is_none()) else { return };
        let others = self.lists.values().filter(|other| other.process == list.process);
        if let Some((other, first_use)) = others.filter_map(|other| Some((other, other.first_use.as_ref()?))).next() {
            let fault = Fault::SplitDescriptor { first: other.owner.name(), second: list.owner.name() };
            let evidence = vec![Evidence::new("register", first_use), Evidence::new("register-elsewhere", site)];
            self.findings.add(&list.owner, Occurrence { fault, origin: None, evidence });
        }
    }

    pub fn finish(self, mut suppressions: Suppressions, names: &mut dyn Names) -> Verdict {
        let Self { lists, mut findings, registered, unregistered } = self;
        // A trace that was cut short leaves these open.
        lists.into_values().for_each(|list| list.close(&mut findings));
        let unchecked = std::mem::take(&mut findings.unchecked);
        let (findings, suppressed) =
            findings.finish(&mut |rule, evidence, count| suppressions.apply(rule, evidence, count, names));
        Verdict { registered, unregistered, findings, unchecked, suppressed, suppressions: suppressions.into_counts() }
    }
}
