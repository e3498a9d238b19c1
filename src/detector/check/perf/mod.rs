//! The rules for perf maps, for all the maps of a run.

mod map;

use std::collections::BTreeMap;

use self::map::PerfRules;
use super::counts::Counts;
use super::findings::Findings;
use crate::detector::trace::{PerfEvent, PerfObservation};

/// They are known by the process ids in their names.
#[derive(Default)]
pub struct Maps(BTreeMap<u32, PerfRules>);

impl Maps {
    pub fn observe(&mut self, PerfEvent { map, what }: PerfEvent, counts: &mut Counts, findings: &mut Findings) {
        if let PerfObservation::Lines(lines) = &what {
            counts.perf.lines += lines.len() as u64;
        }
        self.0.entry(map).or_default().observe(map, &what, findings);
    }

    pub fn close(self, findings: &mut Findings) {
        for (map, mut rules) in self.0 {
            rules.observe(map, &PerfObservation::Closed, findings);
        }
    }
}
