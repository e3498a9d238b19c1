//! The rules of the GDB JIT interface, for all the lists of a run.

mod after_attach;
mod audits;
mod entries;
mod fork_locks;
mod freed_keys;
mod keys;
mod list;
mod merges;
mod opaque;
mod progress;
mod surveys;
mod unplaced;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use self::entries::TrackedEntry;
use self::fork_locks::ForkLocks;
use self::list::ListRules;
use super::counts::Counts;
use super::faults::Fault;
use super::findings::{Evidence, Findings, Occurrence};
use super::role::Role;
use super::samples::Neighbour;
use crate::detector::trace::{Address, ForkWait, ListEvent, ListId, Module, Notice, Observation, Site};

#[derive(Default)]
pub struct Lists {
    open: BTreeMap<ListId, ListRules>,
    fork_locks: ForkLocks,
}

impl Lists {
    pub fn observe(&mut self, ListEvent { list: id, what }: ListEvent, counts: &mut Counts, findings: &mut Findings) {
        let known_faults = findings.len();
        match &what {
            Observation::Hook { site, notice: Notice::Register { .. }, .. } => {
                counts.registered += 1;
                self.check_split(id, site, findings);
            }
            Observation::Hook { notice: Notice::Unregister { .. }, .. } => counts.unregistered += 1,
            Observation::Found(survey) if !survey.entries.is_empty() => {
                counts.found += survey.entries.len() as u64;
                self.check_split(id, &survey.site, findings);
            }
            _ => {}
        }
        match what {
            Observation::Opened { process, owner } => drop(self.open.insert(id, ListRules::new(process, owner))),
            Observation::Forked { process, parent } => {
                let copy = self.open.get(&parent).map(|parent| (id, parent.fork(process)));
                self.open.extend(copy);
            }
            Observation::Closed => {
                if let Some(list) = self.open.remove(&id) {
                    list.close(findings);
                }
            }
            what => {
                if let Some(list) = self.open.get_mut(&id) {
                    list.observe(&what, findings);
                }
            }
        }
        counts.saw_gdb |= counts.registered + counts.unregistered + counts.found > 0 || findings.len() > known_faults;
    }

    pub fn observe_wait(&mut self, wait: &ForkWait, findings: &mut Findings) {
        self.fork_locks.observe(wait, findings);
    }

    /// At a list's first registration, looks for another list of the same process that has had one.
    fn check_split(&self, id: ListId, site: &Site, findings: &mut Findings) {
        let Some(list) = self.open.get(&id).filter(|list| list.first_use.is_none()) else { return };
        if let Some((other, first_use)) = self.of(list.process).find_map(|it| Some((it, it.first_use.as_ref()?))) {
            let fault = Fault::SplitDescriptor { first: other.owner.name(), second: list.owner.name() };
            let evidence = vec![Evidence::new(Role::Register, first_use), Evidence::new(Role::RegisterElsewhere, site)];
            findings.add(&list.owner, Occurrence { fault, origin: None, evidence });
        }
    }

    fn of(&self, process: u32) -> impl Iterator<Item = &ListRules> {
        self.open.values().filter(move |list| list.process == process)
    }

    /// An entry that debuggers have for some of this code.
    pub fn covering(&self, process: u32, code: &[Range<Address>]) -> Option<Arc<TrackedEntry>> {
        self.of(process).find_map(|list| list.entries.covering(code)).cloned()
    }

    /// Whether debuggers have a name for the code at `at`.
    pub fn name(&self, process: u32, at: Address) -> bool {
        self.of(process).any(|list| !list.is_unread && list.entries.name(at))
    }

    /// Whether they may have one where [`name`](Self::name) finds none.
    pub fn may_name_more(&self, process: u32) -> bool {
        self.of(process).any(|list| list.is_torn || list.entries.has_unread_image())
    }

    pub fn neighbour(&self, process: u32, at: Address) -> Option<Neighbour> {
        Neighbour::nearest(at, self.of(process).flat_map(|list| list.entries.neighbours(at)))
    }

    /// The file of a descriptor through which the process has told debuggers of code.
    pub fn owner_in(&self, process: u32) -> Option<&Arc<Module>> {
        let is_all_read = self.of(process).all(|list| !list.is_unread);
        self.of(process).find(|list| is_all_read && list.first_use.is_some()).map(|list| &list.owner)
    }

    pub fn registration_of(&self, list: ListId, entry: Address) -> Option<&Site> {
        Some(&self.open.get(&list)?.entries.get(entry)?.site)
    }

    pub fn close(mut self, counts: &mut Counts, findings: &mut Findings) {
        while let Some(&list) = self.open.keys().next() {
            self.observe(ListEvent { list, what: Observation::Closed }, counts, findings);
        }
    }
}
