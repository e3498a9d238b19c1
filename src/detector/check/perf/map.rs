//! The rules for one perf map.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use super::names::Names;
use crate::detector::check::faults::{Fault, PerfFault};
use crate::detector::check::findings::{Evidence, Findings, Occurrence};
use crate::detector::check::role::Role;
use crate::detector::check::samples::Samples;
use crate::detector::trace::{Address, Module, PerfLine, PerfObservation, Site};

/// A chain of frame pointers that breaks is worth a note from this many stacks on, if they are a hundredth of all.
const NOTABLE_BREAKS: u64 = 5;

/// A map as perf will read it. It is set when the map's process ends.
pub(super) type FinalNames = Rc<OnceCell<Names>>;

/// All maps count as one place, since each process of a test suite has its own.
pub(super) fn owner() -> Arc<Module> {
    Arc::new(Module { id: 0, path: "perf map".into() })
}

#[derive(Default)]
pub(super) struct PerfRules {
    opened: Option<Site>,
    /// The latest line for each piece of code. They do not overlap.
    current: BTreeMap<Address, PerfLine>,
    names: Names,
    /// The lines that have been lost and not written again, with the first call that has lost any.
    lost: HashSet<PerfLine>,
    truncated: Option<Site>,
    /// Its own process has written or opened it. Any other map may be one that a tool writes for some process.
    is_in_use: bool,
    /// It is there from then until that process ends or calls `exec`.
    final_names: Option<FinalNames>,
    /// The maps of the processes that its own has been forked from.
    pub inherited: Vec<FinalNames>,
    pub samples: Samples,
}

impl PerfRules {
    pub fn maps_for_perf(&self) -> Vec<FinalNames> {
        self.final_names.iter().chain(&self.inherited).cloned().collect()
    }

    pub fn name_of(&self, at: Address) -> Option<&str> {
        self.names.of(at)
    }

    pub fn observe(&mut self, map: u32, what: PerfObservation, findings: &mut Findings) {
        if matches!(what, PerfObservation::Opened { .. } | PerfObservation::Lines(_) | PerfObservation::Unparsed { .. })
        {
            self.is_in_use = true;
            self.final_names.get_or_insert_default();
        }
        match what {
            PerfObservation::Opened { site } => self.opened = Some(site),
            PerfObservation::Lines(lines) => {
                for line in &lines {
                    if let Some(fault) = self.add(map, line) {
                        self.report(Fault::Perf(fault), None, findings);
                    }
                }
            }
            PerfObservation::Unparsed { count, example } => self.names.add_unparsed(count, &example),
            PerfObservation::Placed(placements) => self.names.placements = placements,
            PerfObservation::Chains { followed, broken } => self.note_breaks(followed, &broken, findings),
            PerfObservation::Replaced { site } => {
                self.truncated = if self.lost.is_empty() { site } else { self.truncated.take() };
                self.lost.extend(take(&mut self.current).into_values());
                self.names = Names::default();
            }
            PerfObservation::Foreign { site } if self.is_in_use => {
                let fault = PerfFault::Foreign { map, writer: site.process };
                self.report(Fault::Perf(fault), Some(Evidence::new(Role::WriteMap, &site)), findings);
            }
            PerfObservation::Foreign { .. } | PerfObservation::Inherited { .. } | PerfObservation::Closed => {}
        }
    }

    /// Gives the samples that the map does not name, and the maps that perf reads for them.
    pub fn close(&mut self, map: u32, findings: &mut Findings) -> (Samples, Vec<FinalNames>) {
        let (lost, truncated) = (take(&mut self.lost), self.truncated.take());
        if let Some(example) = lost.iter().min_by_key(|line| (line.start, &line.name)) {
            let fault = PerfFault::Truncated { map, lines: lost.len(), example: example.name.clone() };
            self.report(Fault::Perf(fault), truncated.map(|site| Evidence::new(Role::TruncateMap, &site)), findings);
        }
        let (names, mut samples, maps) = (take(&mut self.names), take(&mut self.samples), self.maps_for_perf());
        samples.unnamed.retain(|&at, _| !names.is_shown_by_perf(at));
        for fault in names.faults(&samples) {
            self.report(fault, None, findings);
        }
        if let Some(final_names) = self.final_names.take() {
            final_names.get_or_init(|| names);
        }
        (self.current, self.inherited) = (BTreeMap::new(), Vec::new());
        (samples, maps)
    }

    fn report(&self, fault: Fault, then: Option<Evidence>, findings: &mut Findings) {
        let evidence = self.opened.iter().map(|site| Evidence::new(Role::OpenMap, site)).chain(then).collect();
        findings.add(&owner(), Occurrence { fault, origin: None, evidence });
    }

    /// A map has no frame rules, so the call graphs of its code rest on frame pointers.
    fn note_breaks(&self, followed: u64, broken: &[(Address, u64)], findings: &mut Findings) {
        let mut by_name = BTreeMap::<String, u64>::new();
        for &(at, count) in broken {
            let sum = by_name.entry(self.name_of(at).map_or_else(|| at.to_string(), str::to_owned)).or_default();
            *sum = sum.saturating_add(count);
        }
        let total = by_name.values().fold(0, |sum, &count| count.saturating_add(sum));
        if let Some((name, count)) = by_name.iter().max_by_key(|&(_, count)| count)
            && total >= NOTABLE_BREAKS.max(followed / 100)
        {
            let others =
                if total > *count { format!(", and in other JIT code in {}", total - count) } else { String::new() };
            findings.note(format!(
                "the chain of frame pointers breaks in {name} in {count} of {followed} sampled stacks{others}, so \
                 `perf record -g` loses the callers; keep a frame pointer there"
            ));
        }
    }

    fn add(&mut self, map: u32, line: &PerfLine) -> Option<PerfFault> {
        self.lost.remove(line);
        self.names.add(line);
        let end = |line: &PerfLine| Address(line.start.0.saturating_add(line.size));
        let mut fault = None;
        while line.size > 0
            && let Some((&start, _)) =
                self.current.range(..end(line)).next_back().filter(|(_, old)| end(old) > line.start)
            && let Some(old) = self.current.remove(&start)
        {
            if old.name != line.name {
                fault =
                    Some(PerfFault::Overlap { map, at: start.max(line.start), old: old.name, new: line.name.clone() });
            }
        }
        self.current.extend((line.size > 0).then(|| (line.start, line.clone())));
        fault
    }
}
