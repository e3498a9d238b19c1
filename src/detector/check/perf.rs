//! The rules for one perf map, and the words that explain its faults.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::explanation::{Explanation, say};
use super::fault::Fault;
use super::findings::{Evidence, Findings, Occurrence};
use super::rule::Rule;
use crate::detector::trace::{Address, Module, PerfLine, PerfObservation, Site};

#[derive(Clone, Debug)]
pub enum PerfFault {
    Overlap {
        map: u32,
        at: Address,
        old: String,
        new: String,
    },
    /// `example` is the name in one of the lines that were lost.
    Truncated {
        map: u32,
        lines: usize,
        example: String,
    },
    Foreign {
        map: u32,
        writer: u32,
    },
}

impl PerfFault {
    pub fn rule(&self) -> Rule {
        if matches!(self, Self::Overlap { .. }) { Rule::PerfOverlap } else { Rule::PerfMapLost }
    }

    pub fn explain(&self) -> Explanation {
        match self {
            Self::Overlap { map, at, old, new } => say(
                format!("perf-{map}.map calls the code at {at} both {old} and {new}"),
                "a map cannot say that code has gone, so perf gives the samples of both to one of them",
                "give each address one name: leave aliases out, and do not use a code address again while the map is \
                 on. A jitdump file has timestamps, and allows reuse",
            ),
            Self::Truncated { map, lines, example } => say(
                format!("perf-{map}.map was truncated, and lost {lines} of its lines, such as that of {example}"),
                "perf shows the samples in that code as bare addresses",
                "open the map once for the whole process, or with O_APPEND and without O_TRUNC",
            ),
            Self::Foreign { map, writer } => say(
                format!("process {writer} wrote to perf-{map}.map, which is another process's"),
                "perf looks for the writer's code in a map of its own, and may give the owner's code the writer's \
                 names",
                "after a fork, drop the inherited file and its buffer, and open /tmp/perf-PID.map with the child's id",
            ),
        }
    }
}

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
                found.push((PerfFault::Foreign { map, writer: site.process }, Some(Evidence::new("write-map", site))));
            }
            PerfObservation::Foreign { .. } => {}
            PerfObservation::Closed => {
                let (lost, then) = (std::mem::take(&mut self.lost), self.truncated.take());
                let example = lost.iter().min_by_key(|line| (line.start, &line.name)).map(|line| line.name.clone());
                let fault = example.map(|example| PerfFault::Truncated { map, lines: lost.len(), example });
                found.extend(fault.map(|fault| (fault, then.map(|site| Evidence::new("truncate-map", &site)))));
                self.current = BTreeMap::new();
            }
        }
        for (fault, then) in found {
            let evidence = self.opened.iter().map(|site| Evidence::new("open-map", site)).chain(then).collect();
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
