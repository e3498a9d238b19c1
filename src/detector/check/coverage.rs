//! Holds each sample in JIT code against what debuggers, the unwinder and perf have been told.
//!
//! Debuggers and the unwinder answer as of the sample's moment. perf reads its files afterwards, which `profiler` sees to.

use std::collections::{BTreeMap, HashMap};

use super::counts::Coverage;
use super::faults::Consumer;
use super::findings::Findings;
use super::gdb::Lists;
use super::perf::Maps;
use super::profiler::Profiler;
use super::samples::{Neighbour, Samples, Weight};
use super::unwind::Unwinders;
use crate::detector::trace::{Address, BlindSpot, SampleEvent, SampleObservation};

#[derive(Default)]
struct Profile {
    gdb: Samples,
    /// The entry that was nearest when each address was first sampled without a name.
    neighbours: HashMap<Address, Option<Neighbour>>,
    /// Some samples had no name while a list held entries whose code is unknown.
    is_undecided: bool,
}

#[derive(Default)]
pub struct Profiles {
    open: BTreeMap<u32, Profile>,
    all: Weight,
    unnamed_by_gdb: Weight,
    without_rules: Weight,
}

impl Profiles {
    pub fn observe(
        &mut self,
        SampleEvent { process, what }: SampleEvent,
        (lists, unwinders, maps, profiler): (&Lists, &Unwinders, &mut Maps, &mut Profiler),
        findings: &mut Findings,
    ) {
        let (at, time, microseconds, site) = match what {
            SampleObservation::Ran { at, time, microseconds, site } => (at, time, microseconds, site),
            SampleObservation::Forked { parent, time } => return profiler.forked(parent, process, time),
            SampleObservation::Closed => {
                profiler.ended(process, findings);
                return self.close_process(process, lists, findings);
            }
        };
        let (profile, weight) = (self.open.entry(process).or_default(), Weight { samples: 1, microseconds });
        let is_named = lists.name(process, at);
        profile.gdb.add(at, weight, site.as_ref(), is_named);
        maps.sampled(process, at, weight);
        profiler.sampled(process, at, time, weight, site.as_ref());
        self.all += weight;
        if !is_named {
            self.unnamed_by_gdb += weight;
            profile.neighbours.entry(at).or_insert_with(|| lists.neighbour(process, at));
            profile.is_undecided |= lists.may_name_more(process);
        }
        if !unwinders.cover(process, at) {
            self.without_rules += weight;
        }
    }

    fn close_process(&mut self, process: u32, lists: &Lists, findings: &mut Findings) {
        let Some(Profile { gdb, neighbours, is_undecided }) = self.open.remove(&process) else { return };
        if is_undecided {
            return findings
                .unchecked
                .within(&format_args!("process {process}"))
                .add(BlindSpot::SamplesInUnreadEntries, gdb.unnamed_weight().samples);
        }
        let neighbour = |at| neighbours.get(&at).cloned().flatten();
        if let Some((owner, verdict)) = lists.owner_in(process).zip(gdb.verdict(Consumer::Debuggers, neighbour)) {
            findings.add(owner, verdict);
        }
    }

    /// Closes the processes that a trace which was cut short leaves open.
    pub fn close(&mut self, lists: &Lists, findings: &mut Findings) {
        while let Some(&process) = self.open.keys().next() {
            self.close_process(process, lists, findings);
        }
    }

    pub fn coverage(&self, unnamed_by_perf: Weight) -> Coverage {
        let jit = self.all.samples;
        let [gdb, unwind, perf] =
            [self.unnamed_by_gdb, self.without_rules, unnamed_by_perf].map(|rest| jit - rest.share_of(self.all, jit));
        Coverage { samples: jit, jit, gdb, unwind, perf }
    }
}
