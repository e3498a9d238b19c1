//! The rules for perf maps, for all the maps of a run.

mod map;
mod overlaps;
mod symbol_tree;

use std::collections::BTreeMap;

use self::map::PerfRules;
use super::counts::Counts;
use super::findings::Findings;
use super::profiler::Profiler;
use super::samples::Weight;
use crate::detector::trace::{Address, PerfEvent, PerfObservation, ThreadEvent};

/// They are known by the process ids in their names.
#[derive(Default)]
pub struct Maps(BTreeMap<u32, PerfRules>);

impl Maps {
    /// The frames of `threads` that have no name get theirs from the map, once that is whole.
    pub fn observe(
        &mut self,
        PerfEvent { map, what }: PerfEvent,
        threads: &mut [ThreadEvent],
        profiler: &mut Profiler,
        counts: &mut Counts,
        findings: &mut Findings,
    ) {
        let rules = self.0.entry(map).or_default();
        match what {
            PerfObservation::Closed => return rules.close(map, threads, profiler, findings),
            PerfObservation::Lines(ref lines) => counts.perf.lines += lines.len() as u64,
            _ => {}
        }
        rules.observe(map, what, profiler, findings);
    }

    pub fn sampled(&mut self, process: u32, at: Address, weight: Weight) {
        if let Some(rules) = self.0.get_mut(&process) {
            rules.sampled(at, weight);
        }
    }

    pub fn close(self, threads: &mut [ThreadEvent], profiler: &Profiler, findings: &mut Findings) {
        for (map, mut rules) in self.0 {
            rules.close(map, threads, profiler, findings);
        }
    }
}
