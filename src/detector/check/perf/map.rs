//! The rules for one perf map.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::detector::check::faults::{Fault, PerfFault};
use crate::detector::check::findings::{Evidence, Findings, Occurrence};
use crate::detector::check::role::Role;
use crate::detector::trace::{Address, Module, PerfLine, PerfObservation, Site};

#[derive(Default)]
pub(super) struct PerfRules {
    opened: Option<Site>,
    /// The lines that perf would go by. They do not overlap.
    current: BTreeMap<Address, PerfLine>,
    /// The lines that have been lost and not written again, with the first call that has lost any.
    lost: HashSet<PerfLine>,
    truncated: Option<Site>,
    /// Its own process has written or opened it. Any other map may be one that a tool writes for some process.
    is_in_use: bool,
}

impl PerfRules {
    pub fn observe(&mut self, map: u32, what: &PerfObservation, findings: &mut Findings) {
        // All maps count as one place, since each process of a test suite has its own.
        let owner = Arc::new(Module { id: 0, path: "perf map".into() });
        let mut found = Vec::new();
        self.is_in_use |= matches!(what, PerfObservation::Opened { .. } | PerfObservation::Lines(_));
        match what {
            PerfObservation::Opened { site } => self.opened = Some(site.clone()),
            PerfObservation::Lines(lines) => {
                found.extend(lines.iter().filter_map(|line| self.add(map, line)).map(|it| (it, None)))
            }
            PerfObservation::Replaced { site } => {
                self.truncated = if self.lost.is_empty() { site.clone() } else { self.truncated.take() };
                self.lost.extend(std::mem::take(&mut self.current).into_values());
            }
            PerfObservation::Foreign { site } if self.is_in_use => {
                found.push((
                    PerfFault::Foreign { map, writer: site.process },
                    Some(Evidence::new(Role::WriteMap, site)),
                ));
            }
            PerfObservation::Foreign { .. } => {}
            PerfObservation::Closed => {
                let (lost, then) = (std::mem::take(&mut self.lost), self.truncated.take());
                let example = lost.iter().min_by_key(|line| (line.start, &line.name)).map(|line| line.name.clone());
                let fault = example.map(|example| PerfFault::Truncated { map, lines: lost.len(), example });
                found.extend(fault.map(|fault| (fault, then.map(|site| Evidence::new(Role::TruncateMap, &site)))));
                self.current = BTreeMap::new();
            }
        }
        for (fault, then) in found {
            let evidence = self.opened.iter().map(|site| Evidence::new(Role::OpenMap, site)).chain(then).collect();
            findings.add(&owner, Occurrence { fault: Fault::Perf(fault), origin: None, evidence });
        }
    }

    fn add(&mut self, map: u32, line: &PerfLine) -> Option<PerfFault> {
        self.lost.remove(line);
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
