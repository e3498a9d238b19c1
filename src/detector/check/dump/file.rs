//! The rules for one jitdump.

use std::collections::HashSet;
use std::rc::Rc;

use super::indexes::{INDEXES, Indexes, Novelty};
use crate::detector::check::faults::{DumpFault, Fault, WrongTime};
use crate::detector::check::findings::{Evidence, Findings, Occurrence};
use crate::detector::check::profiler::{FinalNames, Kind, Name, Names, Profiler, name_frames, owner};
use crate::detector::check::role::Role;
use crate::detector::trace::{BlindSpot, Clock, DumpFlaw, Load, Placements, Site, ThreadEvent};

/// A coarse clock is behind by up to a tick, and jitsan hears of a fork a little late. This is in nanoseconds.
const SLACK: u64 = 100_000_000;

/// A counter takes years to get this far, and the date in nanoseconds is further.
const LATEST_COUNT: u64 = 1 << 60;

/// What a dump holds since it was last truncated.
#[derive(Default)]
struct Contents {
    names: Names,
    indexes: Indexes,
    /// The first example of each kind of fault, and its count.
    faults: Vec<(DumpFault, u64)>,
    /// perf gets nothing from it.
    is_refused: bool,
}

pub(super) struct DumpRules {
    process: u32,
    path: String,
    opening: Option<Evidence>,
    contents: Contents,
    /// What it held when it first lost any loads, and the call that is the cause.
    lost: Option<(Names, Option<Site>)>,
    /// The other processes that have written to it.
    writers: HashSet<u32>,
    /// It has turned out to be a jitdump. Until then, the writes of other processes wait.
    is_read: bool,
    early_writes: Vec<Site>,
    final_names: Option<FinalNames>,
    /// The name of one of its loads, once its process has ended.
    example: Option<String>,
}

impl DumpRules {
    pub fn new(process: u32, path: String, site: Option<Site>) -> Self {
        let opening = site.map(|site| Evidence::new(Role::OpenDump, &site));
        let (contents, lost, writers, is_read, early_writes, final_names, example) = Default::default();
        let mut rules =
            Self { process, path, opening, contents, lost, writers, is_read, early_writes, final_names, example };
        rules.take_contents();
        rules
    }

    fn take_contents(&mut self) -> Contents {
        let names = Names::new("the dump's load", self.opening.clone());
        std::mem::replace(&mut self.contents, Contents { names, ..Contents::default() })
    }

    pub fn read(&mut self, loads: Vec<Load>, clock: &Clock, profiler: &mut Profiler, findings: &mut Findings) {
        self.final_names.get_or_insert_with(|| profiler.open(self.process, Kind::Dump));
        self.is_read = true;
        for site in std::mem::take(&mut self.early_writes) {
            self.written_by_another(site, findings);
        }
        for load in loads {
            if let Some(name) = self.name_of(&load, findings) {
                self.judge(&load, &name, clock);
                let since = if clock.is_counter { 0 } else { load.time };
                self.contents.names.add(load.process, load.code, name, since);
            }
        }
    }

    /// Judges a load's index, or a move's.
    fn name_of(&mut self, load: &Load, findings: &mut Findings) -> Option<Rc<str>> {
        let (indexes, index) = (&mut self.contents.indexes, load.index);
        let name = load.name.as_deref().map(Rc::from).or_else(|| indexes.name_of(load));
        match name.as_ref().map(|name| (indexes.add(load, name), name)) {
            Some((Novelty::New, _)) => {}
            Some((Novelty::Repeated, name)) => self.note(DumpFault::RepeatedIndex { index, name: name.to_string() }, 1),
            None if !indexes.is_full() => self.note(DumpFault::UnknownMove { index }, 1),
            None | Some((Novelty::Unknown, _)) => {
                findings.unchecked.within(&self.path).add_because(
                    BlindSpot::DumpParts,
                    1,
                    &format!("only {INDEXES} indexes are kept"),
                );
            }
        }
        name
    }

    fn judge(&mut self, load: &Load, name: &str, clock: &Clock) {
        let name = || name.to_owned();
        if load.process != self.process && !self.writers.contains(&load.process) {
            self.note(DumpFault::OtherProcess { said: load.process, name: name() }, 1);
        }
        let start = clock.lifetime.start.saturating_sub(SLACK).max(1);
        let wrong = match load.time {
            time if clock.is_counter => (!(1..LATEST_COUNT).contains(&time)
                || (start > 1 && (start..=clock.lifetime.end).contains(&time)))
            .then_some(WrongTime::NotCounter),
            time if time > clock.lifetime.end => Some(WrongTime::Future),
            time => (time < start).then_some(WrongTime::BeforeProcess),
        };
        if let Some(wrong) = wrong {
            self.contents.is_refused |= clock.is_counter;
            self.note(DumpFault::Clock { wrong, time: load.time, name: name() }, 1);
        }
    }

    fn note(&mut self, fault: DumpFault, count: u64) {
        let faults = &mut self.contents.faults;
        match faults.iter_mut().find(|(first, _)| first.variant() == fault.variant()) {
            Some((_, sum)) => *sum = sum.saturating_add(count),
            None => faults.push((fault, count)),
        }
    }

    pub fn flawed(&mut self, flaw: DumpFlaw, count: u64) {
        self.contents.is_refused |= matches!(flaw, DumpFlaw::NeverMapped | DumpFlaw::Misnamed { .. });
        self.note(DumpFault::Flawed(flaw), count);
    }

    pub fn removed(&self, findings: &mut Findings) {
        findings.note(format!("{} was removed or renamed, and `perf inject --jit` fails without it", self.path));
    }

    pub fn placed(&mut self, placements: Placements) {
        self.contents.names.placements = placements;
    }

    pub fn truncated(&mut self, site: Option<Site>, findings: &mut Findings) {
        if let Some(example) = self.example.take() {
            self.report_loss(example, site, findings);
        } else if let old = self.take_contents().names
            && old.all().next().is_some()
        {
            self.lost.get_or_insert((old, site));
        }
    }

    pub fn written_by_another(&mut self, site: Site, findings: &mut Findings) {
        if !self.is_read {
            return self.early_writes.push(site);
        }
        self.writers.insert(site.process);
        let fault = DumpFault::Foreign { writer: site.process, owner: self.process };
        self.report(fault, 1, Some(Evidence::new(Role::WriteMap, &site)), findings);
    }

    pub fn close(&mut self, threads: &mut [ThreadEvent], findings: &mut Findings) {
        let Contents { mut names, faults, is_refused, .. } = self.take_contents();
        if let Some((lost, site)) = self.lost.take() {
            // A load that has been written again may have had its address used again since.
            let is_back = |now: &Name, then: &Name| now.text == then.text || now.since <= then.since;
            let gone = lost
                .all()
                .find(|&(process, code, then)| !names.of(process, code.start).is_some_and(|now| is_back(now, then)));
            if let Some((_, _, name)) = gone {
                self.report_loss(name.text.to_string(), site.clone(), findings);
            }
        }
        for (fault, count) in faults {
            self.report(fault, count, None, findings);
        }
        name_frames(threads, self.process, &names);
        self.example = names.all().next().map(|(_, _, name)| name.text.to_string()).or(self.example.take());
        if is_refused {
            names = Names::default();
        }
        self.final_names.take().inspect(|cell| _ = cell.set(names));
    }

    fn report_loss(&self, example: String, site: Option<Site>, findings: &mut Findings) {
        let then = site.map(|site| Evidence::new(Role::TruncateMap, &site));
        self.report(DumpFault::Truncated { example }, 1, then, findings);
    }

    fn report(&self, fault: DumpFault, count: u64, then: Option<Evidence>, findings: &mut Findings) {
        let (fault, evidence) =
            (Fault::Dump { path: self.path.clone(), fault }, self.opening.iter().cloned().chain(then));
        findings.add_many(&owner(), Occurrence { fault, origin: None, evidence: evidence.collect() }, count);
    }
}
