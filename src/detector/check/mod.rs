//! Events in, findings out. Nothing here reads a process.

#![forbid(unsafe_code)]

mod audits;
mod code_map;
mod entries;
mod evidence;
mod explanation;
mod fault;
mod finding;
mod findings;
mod frames;
mod frames_fault;
mod freed_keys;
mod keys;
mod latecomer;
mod list;
mod live;
mod opaque;
mod pattern;
mod perf;
mod perf_fault;
mod progress;
mod rule;
mod suppressions;
mod surveys;
mod tally;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::evidence::Evidence;
use self::evidence::Occurrence;
pub use self::fault::Fault;
pub use self::finding::{Culprit, Finding, LISTED_PROCESSES};
use self::findings::Findings;
use self::frames::FramesRules;
use self::list::ListRules;
use self::live::Live;
use self::perf::PerfRules;
pub use self::rule::{Cause, Rule, Severity};
pub use self::suppressions::{Suppression, Suppressions};
pub use self::wording::{Circumstances, Explanation};
use crate::detector::trace::{
    Event, FramesEvent, FramesObservation, ListEvent, ListId, Names, Notice, Observation, PerfEvent, PerfObservation,
    Site, ThreadEvent, Unchecked, UnwinderId,
};

/// What a run's events add up to.
#[derive(Debug)]
pub struct Verdict {
    /// Calls of the hook, in all processes.
    pub registered: u64,
    pub unregistered: u64,
    /// The entries that were listed before jitsan came.
    pub found: u64,
    /// Anything at all has happened to a debugger's list.
    pub saw_gdb: bool,
    pub unwind: UnwindCounts,
    pub perf: PerfCounts,
    /// Root causes, each followed by its consequences.
    pub findings: Vec<Finding>,
    pub unchecked: Unchecked,
    /// How many occurrences were left out of `findings`, and what each suppression matched.
    pub suppressed: u64,
    pub suppressions: Vec<Suppression>,
    pub threads: Vec<ThreadEvent>,
}

/// Calls of `__register_frame`, `__deregister_frame` and their relatives, each counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnwindCounts {
    pub registered: u64,
    pub unregistered: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerfCounts {
    pub lines: u64,
}

impl Verdict {
    pub fn saw_jit(&self) -> bool {
        self.saw_gdb || self.unwind != UnwindCounts::default() || self.perf.lines > 0 || !self.findings.is_empty()
    }
}

/// Follows the events of one run. It keeps only what is still registered, and one example of each fault's stacks.
#[derive(Default)]
pub struct Checker {
    lists: HashMap<ListId, ListRules>,
    unwinders: BTreeMap<UnwinderId, FramesRules>,
    maps: BTreeMap<u32, PerfRules>,
    findings: Findings,
    live: Option<Live>,
    registered: u64,
    unregistered: u64,
    found: u64,
    unwind: UnwindCounts,
    perf: PerfCounts,
    threads: Vec<ThreadEvent>,
}

impl Checker {
    /// Has it give each test that leaves an entry behind a `test-leak`. That is for tests that share a process.
    pub fn name_leaking_tests(&mut self) {
        self.findings.leaked = Some(HashSet::new());
    }

    /// Has it keep [`news`](Self::news).
    pub fn go_live(&mut self, suppressions: Suppressions) {
        (self.live, self.findings.news) = (Some(Live::new(suppressions)), Some(Vec::new()));
    }

    /// The findings that have been made since the last call. Their causes and counts are not settled yet.
    pub fn news(&mut self, names: &mut dyn Names) -> Vec<Finding> {
        let Some((live, news)) = self.live.as_mut().zip(self.findings.news.as_mut()) else { return Vec::new() };
        news.drain(..).filter_map(|(owner, occurrence)| live.pick(&owner, occurrence, names)).collect()
    }

    pub fn observe(&mut self, event: Event) {
        match event {
            Event::List(event) => self.observe_list(event),
            Event::Frames(event) => self.observe_frames(event),
            Event::Thread(thread) => self.threads.push(thread),
            Event::Perf(PerfEvent { map, what }) => {
                self.perf.lines += if let PerfObservation::Lines(lines) = &what { lines.len() as u64 } else { 0 };
                self.maps.entry(map).or_default().observe(map, &what, &mut self.findings);
            }
        }
    }

    fn observe_frames(&mut self, FramesEvent { unwinder: id, what }: FramesEvent) {
        match &what {
            &FramesObservation::Opened { process, ref owner, kind } => {
                self.unwinders.insert(id, FramesRules::new(process, Arc::clone(owner), kind));
            }
            FramesObservation::Forked { process, parent, doubtful } => {
                let copy = self.unwinders.get(parent).map(|parent| (id, parent.fork(*process, doubtful)));
                self.unwinders.extend(copy);
            }
            FramesObservation::Registered { .. } => self.unwind.registered += 1,
            FramesObservation::Withdrawn { .. } => self.unwind.unregistered += 1,
            _ => {}
        }
        let Some(unwinder) = self.unwinders.get_mut(&id) else { return };
        let process = unwinder.process;
        let lists = || self.lists.values().filter(|list| list.process == process);
        unwinder.observe(
            &what,
            &|code| lists().find_map(|list| list.entries.covering(code)).cloned(),
            &mut self.findings,
        );
        if matches!(what, FramesObservation::Closed { .. }) {
            self.unwinders.remove(&id);
        }
    }

    fn observe_list(&mut self, ListEvent { list: id, what }: ListEvent) {
        match &what {
            Observation::Hook { site, notice: Notice::Register { image, .. }, .. } => {
                self.registered += 1;
                for unwinder in self.unwinders.values_mut().filter(|unwinder| unwinder.process == site.process) {
                    image.iter().for_each(|image| unwinder.name_after(image));
                }
                self.check_split(id, site);
            }
            Observation::Hook { notice: Notice::Unregister { .. }, .. } => self.unregistered += 1,
            Observation::Found(survey) if !survey.entries.is_empty() => {
                self.found += survey.entries.len() as u64;
                self.check_split(id, &survey.site);
            }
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
        let Self {
            lists, unwinders, maps, mut findings, registered, unregistered, found, unwind, perf, threads, ..
        } = self;
        // A trace that was cut short leaves these open.
        lists.into_values().for_each(|list| list.close(&mut findings));
        let closed = FramesObservation::Closed { by_signal: false, crash: None };
        unwinders.into_values().for_each(|mut unwinder| unwinder.observe(&closed, &|_| None, &mut findings));
        maps.into_iter().for_each(|(map, mut rules)| rules.observe(map, &PerfObservation::Closed, &mut findings));
        let saw_gdb = registered + unregistered + found > 0 || findings.has_any_of_a_list();
        let unchecked = std::mem::take(&mut findings.unchecked);
        let (findings, suppressed) = findings.finish(&mut |tally| suppressions.apply(tally, names));
        Verdict {
            registered,
            unregistered,
            found,
            saw_gdb,
            unwind,
            perf,
            findings,
            unchecked,
            suppressed,
            suppressions: suppressions.into_counts(),
            threads,
        }
    }
}
