//! The rules for perf maps, for all the maps of a run.

mod map;
mod names;

use std::collections::BTreeMap;

use self::map::{FinalNames, PerfRules, owner};
use super::counts::Counts;
use super::faults::Consumer;
use super::findings::Findings;
use super::samples::{Neighbour, Samples, Weight};
use crate::detector::trace::{Address, PerfEvent, PerfObservation, ThreadEvent};

#[derive(Default)]
pub struct Maps {
    /// They are known by the process ids in their names.
    by_process: BTreeMap<u32, PerfRules>,
    /// The samples of processes that have ended, each with the maps that perf reads for them, until those are whole.
    waiting: Vec<(Samples, Vec<FinalNames>)>,
    unnamed: Weight,
}

impl Maps {
    /// The frames of `threads` that have no name get theirs from the map, once that is whole.
    pub fn observe(
        &mut self,
        event: PerfEvent,
        threads: &mut [ThreadEvent],
        counts: &mut Counts,
        findings: &mut Findings,
    ) {
        let PerfEvent { map, what } = event;
        let inherited = match what {
            PerfObservation::Inherited { parent } => self.by_process.get(&parent).map(PerfRules::maps_for_perf),
            _ => None,
        };
        let rules = self.by_process.entry(map).or_default();
        rules.inherited.extend(inherited.into_iter().flatten());
        match what {
            PerfObservation::Closed => return self.close_map(map, threads, findings),
            PerfObservation::Lines(ref lines) => counts.perf.lines += lines.len() as u64,
            _ => {}
        }
        rules.observe(map, what, findings);
    }

    /// A process has ended with these samples. The end of its map, if it has one, comes next.
    pub fn add_samples(&mut self, process: u32, samples: Samples) {
        match self.by_process.get_mut(&process).filter(|rules| !rules.maps_for_perf().is_empty()) {
            Some(rules) => rules.samples = samples,
            None => self.unnamed += samples.all,
        }
    }

    fn close_map(&mut self, map: u32, threads: &mut [ThreadEvent], findings: &mut Findings) {
        let Some(rules) = self.by_process.get_mut(&map) else { return };
        for thread in threads.iter_mut().filter(|thread| thread.site.process == map) {
            name_frames(thread, |at| rules.name_of(at));
        }
        let (samples, maps) = rules.close(map, findings);
        self.waiting.extend((!samples.unnamed.is_empty()).then_some((samples, maps)));

        for (mut samples, maps) in self.waiting.extract_if(.., |(_, maps)| maps.iter().all(|it| it.get().is_some())) {
            let maps = || maps.iter().filter_map(|map| map.get());
            samples.unnamed.retain(|&at, _| !maps().any(|map| map.is_shown_by_perf(at)));
            self.unnamed += samples.unnamed_weight();
            let neighbour = |at| Neighbour::nearest(at, maps().filter_map(|map| map.neighbour(at)));
            if let Some(verdict) = samples.verdict(Consumer::Perf, neighbour) {
                findings.add(&owner(), verdict);
            }
        }
    }

    /// Gives the weight of all the samples that perf cannot name.
    pub fn close(mut self, threads: &mut [ThreadEvent], findings: &mut Findings) -> Weight {
        for map in Vec::from_iter(self.by_process.keys().copied()) {
            self.close_map(map, threads, findings);
        }
        self.unnamed
    }
}

fn name_frames<'a>(thread: &mut ThreadEvent, name_of: impl Fn(Address) -> Option<&'a str>) {
    for (_, frame) in thread.outside.iter_mut().filter(|(_, frame)| frame.placement.is_some()) {
        if let Some(location) = frame.locations.last_mut().filter(|location| location.function.is_none()) {
            location.function = name_of(Address(location.address)).map(str::to_owned);
        }
    }
}
