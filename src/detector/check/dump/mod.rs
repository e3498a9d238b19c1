//! The rules for jitdumps, for all the dumps of a run.

mod file;
mod indexes;

use std::collections::BTreeMap;

use self::file::DumpRules;
use super::counts::Counts;
use super::findings::Findings;
use super::profiler::Profiler;
use crate::detector::trace::{DumpEvent, DumpObservation, ThreadEvent};

#[derive(Default)]
pub struct Dumps(BTreeMap<u64, DumpRules>);

impl Dumps {
    /// The frames of `threads` that have no name get theirs from the dump, once that is whole.
    pub fn observe(
        &mut self,
        DumpEvent { dump, what }: DumpEvent,
        threads: &mut [ThreadEvent],
        profiler: &mut Profiler,
        counts: &mut Counts,
        findings: &mut Findings,
    ) {
        match (what, self.0.get_mut(&dump)) {
            (DumpObservation::Opened { process, path, site }, _) => {
                _ = self.0.insert(dump, DumpRules::new(process, path, site))
            }
            (_, None) => {}
            (DumpObservation::Read { records, loads, clock }, Some(rules)) => {
                counts.perf.records = counts.perf.records.saturating_add(records);
                rules.read(loads, &clock, profiler, findings);
            }
            (DumpObservation::Flawed { flaw, count }, Some(rules)) => rules.flawed(flaw, count),
            (DumpObservation::Placed(placements), Some(rules)) => rules.placed(placements),
            (DumpObservation::Truncated { site }, Some(rules)) => rules.truncated(site, findings),
            (DumpObservation::Foreign { site }, Some(rules)) => rules.written_by_another(site, findings),
            (DumpObservation::Removed, Some(rules)) => rules.removed(findings),
            (DumpObservation::Closed, Some(rules)) => rules.close(threads, findings),
        }
    }

    pub fn close(self, threads: &mut [ThreadEvent], findings: &mut Findings) {
        self.0.into_values().for_each(|mut rules| rules.close(threads, findings));
    }
}
