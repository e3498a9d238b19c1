//! Events in, findings out. Nothing here reads a process.
//!
//! Each protocol has a folder with its rules. They raise `faults`, which `findings` counts and groups.

#![forbid(unsafe_code)]

mod code_map;
mod counts;
mod coverage;
mod dump;
mod faults;
mod findings;
mod gdb;
mod perf;
mod profiler;
mod role;
mod rule;
mod samples;
#[cfg(test)]
mod tests;
mod unwind;

use std::collections::{BTreeSet, HashSet};

pub use self::counts::{Counts, Coverage, Interface};
pub use self::faults::{Circumstances, Explanation, Fault};
pub use self::findings::{Culprit, Evidence, Finding, LISTED_PROCESSES, Pattern, Suppression, Suppressions};
use self::findings::{Findings, Live};
pub use self::role::Role;
pub use self::rule::{Cause, Rule, Severity};
use crate::detector::trace::{Event, ListEvent, Names, Observation, ThreadEvent, Unchecked, Untruth};

const RULES_ONLY_IN_TABLES: &str = "some code has its frame rules only in a registered table, which debuggers do not \
                                    read; put them into its image too, so that gdb gets past its frames";

/// What a run's events add up to.
#[derive(Debug)]
pub struct Verdict {
    pub counts: Counts,
    /// Root causes, each followed by its consequences.
    pub findings: Vec<Finding>,
    pub unchecked: Unchecked,
    /// What is worth knowing, and is no fault.
    pub notes: BTreeSet<String>,
    /// How many occurrences were left out of `findings`, and what each suppression matched.
    pub suppressed: u64,
    pub suppressions: Vec<Suppression>,
    pub threads: Vec<ThreadEvent>,
}

/// Follows the events of one run. It keeps only what is still registered, and one example of each fault's stacks.
#[derive(Default)]
pub struct Checker {
    lists: gdb::Lists,
    unwinders: unwind::Unwinders,
    maps: perf::Maps,
    dumps: dump::Dumps,
    profiler: profiler::Profiler,
    profiles: coverage::Profiles,
    findings: Findings,
    live: Option<Live>,
    counts: Counts,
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
        let Self { lists, unwinders, maps, dumps, profiler, profiles, findings, counts, threads, .. } = self;
        match event {
            Event::List(ListEvent {
                list,
                what: Observation::Untrue { untruth: Untruth::NoRules { call }, entry },
            }) if lists
                .registration_of(list, entry)
                .is_some_and(|site| unwinders.have_covered_since(call.at, site)) =>
            {
                findings.note(RULES_ONLY_IN_TABLES.to_owned());
            }
            Event::List(event) => {
                unwinders.take_names_from(&event.what);
                lists.observe(event, counts, findings);
            }
            Event::ForkWait(wait) => lists.observe_wait(&wait, findings),
            Event::Frames(event) => unwinders.observe(event, lists, counts, findings),
            Event::Perf(event) => maps.observe(event, threads, profiler, counts, findings),
            Event::Dump(event) => dumps.observe(event, threads, profiler, counts, findings),
            Event::Sample(event) => profiles.observe(event, (lists, unwinders, maps, profiler), findings),
            Event::Thread(thread) => threads.push(thread),
        }
    }

    pub fn finish(self, mut suppressions: Suppressions, names: &mut dyn Names) -> Verdict {
        let Self {
            lists, unwinders, maps, dumps, profiler, mut profiles, mut findings, mut counts, mut threads, ..
        } = self;
        // A trace that was cut short leaves these open.
        maps.close(&mut threads, &profiler, &mut findings);
        dumps.close(&mut threads, &mut findings);
        profiles.close(&lists, &mut findings);
        lists.close(&mut counts, &mut findings);
        unwinders.close(&mut findings);
        counts.coverage = profiles.coverage(profiler.close(&mut findings));
        let (unchecked, notes) = (std::mem::take(&mut findings.unchecked), std::mem::take(&mut findings.notes));
        findings.unite_copies(names);
        let (findings, suppressed) = findings.finish(&mut |tally| suppressions.apply(tally, names));
        Verdict { counts, findings, unchecked, notes, suppressed, suppressions: suppressions.into_counts(), threads }
    }
}
