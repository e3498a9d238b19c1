//! The rules for one perf map.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use super::overlaps::{History, Line};
use crate::detector::check::faults::{Fault, Overlap, PerfFault, way_out};
use crate::detector::check::findings::{Evidence, Findings, Occurrence};
use crate::detector::check::profiler::{FinalNames, Kind, Names, Profiler, name_frames, owner};
use crate::detector::check::role::Role;
use crate::detector::check::samples::{Samples, Weight};
use crate::detector::trace::{Address, PerfLine, PerfObservation, Placements, Site, ThreadEvent};

/// A chain of frame pointers that breaks is worth a note from this many stacks on, if they are a hundredth of all.
const NOTABLE_BREAKS: u64 = 5;

/// perf drops a line whose name is shorter.
const SHORTEST_NAME: usize = 3;

/// A writer that repeats this many lines after a truncation is writing all the code that it still has.
const SNAPSHOT_LINES: usize = 32;

/// With more functions than this in overlaps, suppressions cannot name them one by one.
const NAMED_OVERLAPS: usize = 32;

/// What a map holds since it was last truncated.
#[derive(Default)]
struct Contents {
    history: History,
    /// The lines that name no code, or only one byte.
    useless: Vec<PerfLine>,
    unparsed: Option<(u64, String)>,
    placements: Placements,
    /// How many lost lines have been written again.
    repeated: usize,
}

#[derive(Default)]
pub(super) struct PerfRules {
    opened: Option<Site>,
    contents: Contents,
    /// The lines that have been lost and not written again, with the first call that has lost any.
    lost: BTreeSet<Line>,
    truncated: Option<Site>,
    /// How many sampled stacks were followed, and where how many of them ended.
    chains: (u64, Vec<(Address, u64)>),
    /// Its own process has written or opened it. Any other map may be one that a tool writes for some process.
    is_in_use: bool,
    /// Another process has written to it too.
    is_shared: bool,
    /// It is there from then until that process ends or calls `exec`.
    final_names: Option<FinalNames>,
}

impl PerfRules {
    pub fn observe(&mut self, map: u32, what: PerfObservation, profiler: &mut Profiler, findings: &mut Findings) {
        if matches!(what, PerfObservation::Opened { .. } | PerfObservation::Lines(_) | PerfObservation::Unparsed { .. })
        {
            self.is_in_use = true;
            self.final_names.get_or_insert_with(|| profiler.open(map, Kind::Map));
        }
        let Contents { history, unparsed, placements, .. } = &mut self.contents;
        match what {
            PerfObservation::Opened { site } => self.opened = Some(site),
            PerfObservation::Lines(lines) => lines.into_iter().for_each(|line| self.add(line)),
            PerfObservation::Outdated => history.outdated = history.lines.len(),
            PerfObservation::Unparsed { count, example } => {
                let (total, _) = unparsed.get_or_insert((0, example));
                *total = total.saturating_add(count);
            }
            PerfObservation::Placed(latest) => (*placements, history.is_compared) = (latest, !self.is_shared),
            PerfObservation::Rewritten(addresses) => history.rewritten.extend(addresses),
            PerfObservation::Chains { followed, broken } => self.chains = (followed, broken),
            PerfObservation::Replaced { site } => {
                let old = self.take_contents();
                self.truncated = if self.lost.is_empty() { site } else { self.truncated.take() };
                self.lost.extend(old.history.current().cloned());
            }
            PerfObservation::Foreign { site } if self.is_in_use => {
                self.is_shared = true;
                let fault = PerfFault::Foreign { map, writer: site.process };
                findings.add(&owner(), self.occurrence(fault, Some(Evidence::new(Role::WriteMap, &site))));
            }
            PerfObservation::Foreign { .. } | PerfObservation::Closed => {}
        }
    }

    pub fn sampled(&mut self, at: Address, weight: Weight) {
        self.contents.history.sampled(at, weight);
    }

    fn add(&mut self, line: PerfLine) {
        if line.start.span(line.size).is_empty() || line.name.len() < SHORTEST_NAME {
            return self.contents.useless.push(line);
        }
        let line = Line { start: line.start, end: line.start.span(line.size).end, name: line.name.into() };
        self.contents.repeated += usize::from(self.lost.remove(&line));
        self.contents.history.add(line);
    }

    fn take_contents(&mut self) -> Contents {
        if self.contents.repeated >= SNAPSHOT_LINES {
            self.lost.clear();
        }
        take(&mut self.contents)
    }

    pub fn close(&mut self, map: u32, threads: &mut [ThreadEvent], profiler: &Profiler, findings: &mut Findings) {
        let (contents, lost, truncated) = (self.take_contents(), take(&mut self.lost), self.truncated.take());
        if let Some(example) = lost.first() {
            let fault = PerfFault::Truncated { map, lines: lost.len(), example: example.name.to_string() };
            findings
                .add(&owner(), self.occurrence(fault, truncated.map(|site| Evidence::new(Role::TruncateMap, &site))));
        }
        // A jitdump is the cure, and perf goes by that where there is one.
        if !profiler.has_dump(map) {
            self.report_overlaps(map, &contents, profiler.samples_of(map).unwrap_or(&Samples::default()), findings);
        }

        let mut names = Names::new("the map's line", self.opening());
        for line in &contents.history.lines {
            names.add(map, line.code(), line.name.clone(), 0);
        }
        for fault in contents.faults(|at| names.of(map, at).is_some()).into_iter().flatten() {
            findings.add(&owner(), self.occurrence(fault, None));
        }
        names.placements = contents.placements;
        note_breaks(take(&mut self.chains), |at| Some(names.of(map, at)?.text.to_string()), findings);
        name_frames(threads, map, &names);
        self.final_names.take().inspect(|cell| _ = cell.set(names));
    }

    fn opening(&self) -> Option<Evidence> {
        self.opened.as_ref().map(|site| Evidence::new(Role::OpenMap, site))
    }

    fn occurrence(&self, fault: PerfFault, then: Option<Evidence>) -> Occurrence {
        Occurrence {
            fault: Fault::Perf(fault),
            origin: None,
            evidence: self.opening().into_iter().chain(then).collect(),
        }
    }

    fn report_overlaps(&self, map: u32, contents: &Contents, samples: &Samples, findings: &mut Findings) {
        let mut by_name = BTreeMap::<String, (Overlap, u64)>::new();
        for overlap in contents.history.overlaps(&contents.placements) {
            by_name.entry(overlap.new.clone()).or_insert((overlap, 0)).1 += 1;
        }
        if by_name.is_empty() {
            return;
        }
        let (misnaming, worst_at) = contents.history.misnaming(samples.all);
        let run = worst_at.and_then(|at| samples.site_near(at)).map(|site| Evidence::new(Role::RunMisnamed, site));
        let (misnaming, is_named) = (Arc::new(misnaming), by_name.len() <= NAMED_OVERLAPS);
        let way_out = self.opened.as_ref().and_then(way_out);
        let worst = misnaming.worst.first().and_then(|(name, ..)| by_name.remove(name));
        for (example, count) in worst.into_iter().chain(by_name.into_values()) {
            let fault = PerfFault::Overlap { map, example, is_named, misnaming: Arc::clone(&misnaming), way_out };
            findings.add_many(&owner(), self.occurrence(fault, run.clone()), count);
        }
    }
}

impl Contents {
    /// The lines from which perf gets no name.
    fn faults(&self, is_named: impl Fn(Address) -> bool) -> [Option<PerfFault>; 4] {
        // A label or an alias takes nothing away from the line that covers it.
        let useless = self.useless.iter().filter(|line| !is_named(line.start));
        let (short, empty): (Vec<_>, Vec<_>) = useless.partition(|line| line.name.len() < SHORTEST_NAME);
        let summary = |lines: &[&PerfLine]| Some((lines.len() as u64, lines.first()?.name.clone()));
        let files = rangemap::RangeMap::from_iter(self.placements.files.iter().filter(|it| !it.0.is_empty()).cloned());
        let in_files = Vec::from_iter(self.history.current().filter_map(|line| Some((line, files.get(&line.start)?))));
        [
            self.unparsed.clone().map(|(count, example)| PerfFault::Unparsed { count, example }),
            summary(&short).map(|(count, example)| PerfFault::ShortName { count, example }),
            summary(&empty).map(|(count, example)| PerfFault::Empty { count, example }),
            in_files.first().map(|&(line, file)| PerfFault::InFile {
                count: in_files.len() as u64,
                example: line.name.to_string(),
                file: file.clone(),
            }),
        ]
    }
}

/// A map has no frame rules, so the call graphs of its code rest on frame pointers.
fn note_breaks(
    (followed, broken): (u64, Vec<(Address, u64)>),
    name_of: impl Fn(Address) -> Option<String>,
    findings: &mut Findings,
) {
    let mut by_name = BTreeMap::<String, u64>::new();
    for (at, count) in broken {
        let sum = by_name.entry(name_of(at).unwrap_or_else(|| at.to_string())).or_default();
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
