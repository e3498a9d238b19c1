//! Holds each process's samples against all the maps and jitdumps that perf reads for it, once those are whole.

mod names;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

pub use self::names::{Name, Names, PIECES};
use super::faults::Consumer;
use super::findings::Findings;
use super::samples::{Neighbour, Samples, Weight};
use crate::detector::trace::{Address, BlindSpot, Module, Site, ThreadEvent};

const TWO_ENGINES: &str = "some code is named only in a jitdump, and some only in a perf map. `perf inject --jit` \
                           loses the map's names for memory that is mapped after the dump, so put all code into the dump";

/// All of perf's files count as one place, since each process of a test suite has its own.
pub fn owner() -> Arc<Module> {
    Arc::new(Module { id: 0, path: "perf map".into() })
}

/// A file as perf will read it. It is set when the file's process ends.
pub type FinalNames = Rc<OnceCell<Names>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Map,
    Dump,
}

/// A file that perf reads for a process.
#[derive(Clone)]
struct Source {
    kind: Kind,
    names: FinalNames,
    /// The file's own process and its descendants down to this one, each with the time up to which its names count.
    lineage: Vec<(u32, u64)>,
}

impl Source {
    fn shown_since(&self, at: Address) -> Option<u64> {
        let since =
            |&(process, until): &(u32, u64)| self.names.get()?.shown_since(process, at).filter(|&it| it <= until);
        self.lineage.iter().filter_map(since).min()
    }

    fn neighbours(&self, at: Address) -> impl Iterator<Item = Neighbour> {
        self.lineage.iter().filter_map(move |&(process, _)| self.names.get()?.neighbour(process, at))
    }
}

#[derive(Default)]
struct Process {
    samples: Samples,
    /// When each address had its first sample and its last.
    times: BTreeMap<Address, RangeInclusive<u64>>,
    sources: Vec<Source>,
}

#[derive(Default)]
pub struct Profiler {
    running: BTreeMap<u32, Process>,
    /// Those that have ended before some of their sources.
    waiting: Vec<Process>,
    unnamed: Weight,
}

impl Profiler {
    /// A process has a new file, whose names the caller must set in the end.
    pub fn open(&mut self, process: u32, kind: Kind) -> FinalNames {
        let source = Source { kind, names: FinalNames::default(), lineage: vec![(process, u64::MAX)] };
        Rc::clone(&self.running.entry(process).or_default().sources.push_mut(source).names)
    }

    pub fn forked(&mut self, parent: u32, child: u32, time: u64) {
        let mut sources = self.running.get(&parent).map(|parent| parent.sources.clone()).unwrap_or_default();
        for Source { lineage, .. } in &mut sources {
            lineage.iter_mut().for_each(|(_, until)| *until = time.min(*until));
            lineage.push((child, u64::MAX));
        }
        self.running.entry(child).or_default().sources.extend(sources);
    }

    pub fn sampled(&mut self, process: u32, at: Address, time: u64, weight: Weight, site: Option<&Site>) {
        let Process { samples, times, .. } = self.running.entry(process).or_default();
        samples.add(at, weight, site, false);
        times.entry(at).and_modify(|times| *times = *times.start()..=time).or_insert(time..=time);
    }

    pub fn has_dump(&self, process: u32) -> bool {
        self.running.get(&process).is_some_and(|process| process.sources.iter().any(|it| it.kind == Kind::Dump))
    }

    pub fn samples_of(&self, process: u32) -> Option<&Samples> {
        self.running.get(&process).map(|process| &process.samples)
    }

    pub fn ended(&mut self, process: u32, findings: &mut Findings) {
        let Some(ended) = self.running.remove(&process) else { return };
        // Only the end of a file's own process can let others go on.
        let from = if ended.sources.iter().any(|source| source.lineage.len() == 1) { 0 } else { self.waiting.len() };
        self.waiting.extend((from == 0 || ended.samples.all.samples > 0).then_some(ended));
        let is_ready = |process: &mut Process| process.sources.iter().all(|source| source.names.get().is_some());
        for process in self.waiting.extract_if(from.., is_ready) {
            self.unnamed += process.judge(findings);
        }
    }

    /// Gives the weight of all the samples that perf cannot name. Every file must have been closed.
    pub fn close(self, findings: &mut Findings) -> Weight {
        let rest = self.waiting.into_iter().chain(self.running.into_values());
        rest.map(|process| process.judge(findings)).chain([self.unnamed]).sum()
    }
}

impl Process {
    /// Gives the weight of its samples that have no name.
    fn judge(self, findings: &mut Findings) -> Weight {
        let Self { mut samples, times, sources } = self;
        let is_only_in = |kind, at| {
            sources.iter().filter(|it| it.shown_since(at).is_some()).map(|it| it.kind == kind).min() == Some(true)
        };
        let needs = |kind| {
            let own: Weight = samples.unnamed.iter().filter(|&(&at, _)| is_only_in(kind, at)).map(|(_, &it)| it).sum();
            own.is_notable_in(samples.all)
        };
        if needs(Kind::Dump) && needs(Kind::Map) {
            findings.note(TWO_ENGINES.to_owned());
        }
        let mut undecided = 0;
        samples.unnamed.retain(|&at, weight| {
            match sources.iter().filter_map(|source| source.shown_since(at)).min() {
                Some(since) => *weight = weight.before(since, &times[&at]),
                None if sources.iter().any(|source| source.names.get().is_some_and(|names| names.may_name(at))) => {
                    undecided += std::mem::take(weight).samples;
                }
                None => {}
            }
            weight.samples > 0
        });
        if undecided > 0 {
            let id = sources.iter().find_map(|source| source.lineage.last()).map_or(0, |&(process, _)| process);
            let why = format!("only the names of {PIECES} pieces of code are kept, and some samples fell in others");
            findings.unchecked.within(&format_args!("process {id}")).add_because(BlindSpot::ManyNames, undecided, &why);
        }
        for source in &sources {
            if let (Some(names), &[(process, _)]) = (source.names.get(), &source.lineage[..]) {
                names.misplaced(process, &samples).for_each(|occurrence| findings.add(&owner(), occurrence));
            }
        }
        let neighbour = |at| Neighbour::nearest(at, sources.iter().flat_map(|source| source.neighbours(at)));
        if let Some(verdict) = samples.verdict(Consumer::Perf, neighbour).filter(|_| !sources.is_empty()) {
            findings.add(&owner(), verdict);
        }
        samples.unnamed_weight()
    }
}

/// Gives the JIT frames of a process's `threads` that have no name theirs from one of its files.
pub fn name_frames(threads: &mut [ThreadEvent], process: u32, names: &Names) {
    let frames = threads.iter_mut().filter(|thread| thread.site.process == process).flat_map(|it| &mut it.outside);
    for (_, frame) in frames.filter(|(_, frame)| frame.placement.is_some()) {
        if let Some(location) = frame.locations.last_mut().filter(|location| location.function.is_none()) {
            location.function = names.of(process, Address(location.address)).map(|name| name.text.to_string());
        }
    }
}
