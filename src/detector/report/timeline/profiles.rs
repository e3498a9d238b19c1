//! Draws the lines of perf maps and the loads of jitdumps.
//!
//! A line has no time, so its bar begins at the latest event before it was read. A load has a time by `CLOCK_MONOTONIC`,
//! which samples tie to the timeline's clock.

use std::collections::HashMap;
use std::ops::Range;

use rangemap::RangeMap;

use super::{DUMP_LANE, Kind, Life, MAP_LANE, Timeline};
use crate::detector::trace::{
    Address, DumpEvent, DumpObservation, Load, PerfEvent, PerfObservation, SampleEvent, SampleObservation,
};

#[derive(Default)]
pub(super) struct Profiles {
    timeline: Timeline,
    limit: usize,
    /// `CLOCK_MONOTONIC` at the timeline's start, as the latest sample with a site has shown it.
    epoch: Option<u64>,
    /// The bars of the lines that each map holds.
    lines: HashMap<u32, Vec<usize>>,
    /// The bar of the latest load at each address of each dump.
    loads: HashMap<u64, RangeMap<Address, usize>>,
}

impl Profiles {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Notes that the run has come as far as `time`.
    pub fn reach(&mut self, time: u64) {
        self.timeline.end = self.timeline.end.max(time);
    }

    pub fn observe_sample(&mut self, SampleEvent { what, .. }: &SampleEvent) {
        let SampleObservation::Ran { time, site, .. } = what else { return };
        if let Some(site) = site {
            self.epoch = time.checked_sub(site.time);
        }
        self.reach(self.epoch.map_or(0, |epoch| time.saturating_sub(epoch)));
    }

    pub fn observe_map(&mut self, PerfEvent { map, what }: &PerfEvent) {
        match what {
            PerfObservation::Opened { site } | PerfObservation::Foreign { site } => self.reach(site.time),
            PerfObservation::Lines(lines) => {
                for line in lines {
                    let bar = self.add(Kind::Line, &line.name, &line.start.span(line.size), self.timeline.end);
                    self.lines.entry(*map).or_default().extend(bar);
                }
            }
            PerfObservation::Replaced { site } => {
                self.reach(site.as_ref().map_or(0, |site| site.time));
                for bar in self.lines.remove(map).unwrap_or_default() {
                    self.replace(bar, self.timeline.end);
                }
            }
            _ => {}
        }
    }

    pub fn observe_dump(&mut self, DumpEvent { dump, what }: &DumpEvent) {
        match what {
            DumpObservation::Opened { site: Some(site), .. } | DumpObservation::Foreign { site } => {
                self.reach(site.time);
            }
            DumpObservation::Read { loads, .. } => loads.iter().for_each(|load| self.load(*dump, load)),
            DumpObservation::Truncated { site } => {
                self.reach(site.as_ref().map_or(0, |site| site.time));
                for (_, bar) in self.loads.remove(dump).unwrap_or_default() {
                    self.replace(bar, self.timeline.end);
                }
            }
            _ => {}
        }
    }

    fn load(&mut self, dump: u64, Load { name, code, time, .. }: &Load) {
        // A dump that goes by the wrong clock must not stretch the timeline.
        let start = self.epoch.map_or(u64::MAX, |epoch| time.saturating_sub(epoch)).min(self.timeline.end);
        let bar = self.add(Kind::Record, name.as_deref().unwrap_or("moved code"), code, start);
        let Some(bar) = bar.filter(|_| !code.is_empty()) else { return };
        let loads = self.loads.entry(dump).or_default();
        let earlier = Vec::from_iter(loads.overlapping(code).map(|(_, &bar)| bar));
        loads.insert(code.clone(), bar);
        for earlier in earlier {
            self.replace(earlier, start);
        }
    }

    /// Returns the new bar, unless it comes after the limit.
    fn add(&mut self, kind: Kind, name: &str, code: &Range<Address>, start: u64) -> Option<usize> {
        let bar = self.timeline.entries.len();
        if bar == self.limit {
            self.timeline.left_out += 1;
            return None;
        }
        let thread = if kind == Kind::Line { MAP_LANE } else { DUMP_LANE };
        let code = vec![[code.start.to_string(), code.end.to_string()]];
        self.timeline.entries.push(Life { kind, name: name.to_owned(), thread, start, code, ..Life::default() });
        Some(bar)
    }

    fn replace(&mut self, bar: usize, time: u64) {
        let life = &mut self.timeline.entries[bar];
        life.end.get_or_insert(time.max(life.start));
        life.replaced = true;
    }

    pub fn finish(self) -> Timeline {
        self.timeline
    }
}
