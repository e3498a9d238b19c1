//! The rules for one jitdump.

use std::collections::HashSet;

use super::indexes::{INDEXES, Indexes, Novelty};
use crate::detector::check::faults::{DumpFault, Fault, WrongTime};
use crate::detector::check::findings::{Evidence, Findings, Occurrence};
use crate::detector::check::profiler::{FinalNames, Names, Profiler, name_frames, owner};
use crate::detector::check::role::Role;
use crate::detector::trace::{BlindSpot, Clock, DumpFlaw, Load, Placements, Site, ThreadEvent};

/// A coarse clock is behind by up to a tick, and jitsan hears of a fork a little late. This is in nanoseconds.
const SLACK: u64 = 100_000_000;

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
    final_names: Option<FinalNames>,
    /// The name of one of its loads, once its process has ended.
    example: Option<String>,
}

impl DumpRules {
    pub fn new(process: u32, path: String, site: Option<Site>) -> Self {
        let opening = site.map(|site| Evidence::new(Role::OpenDump, &site));
        let (contents, lost, writers, final_names, example) = Default::default();
        let mut rules = Self { process, path, opening, contents, lost, writers, final_names, example };
        rules.take_contents();
        rules
    }

    fn take_contents(&mut self) -> Contents {
        let names = Names::new("the dump's load", self.opening.clone());
        std::mem::replace(&mut self.contents, Contents { names, ..Contents::default() })
    }

    pub fn read(&mut self, loads: Vec<Load>, clock: &Clock, profiler: &mut Profiler, findings: &mut Findings) {
        self.final_names.get_or_insert_with(|| profiler.open(self.process));
        for load in loads {
            let name = match load.moved_from {
                Some(old) => self.contents.names.of(load.process, old).map(|name| name.text.clone()),
                None => Some(load.name.as_str().into()),
            };
            if load.moved_from.is_none() {
                self.judge(&load, clock, findings);
            }
            let since = if clock.is_counter { 0 } else { load.time };
            name.into_iter().for_each(|name| self.contents.names.add(load.process, load.code.clone(), name, since));
        }
    }

    fn judge(&mut self, load: &Load, clock: &Clock, findings: &mut Findings) {
        let name = || load.name.clone();
        match self.contents.indexes.add(load) {
            Novelty::New => {}
            Novelty::Repeated => self.note(DumpFault::RepeatedIndex { index: load.index, name: name() }, 1),
            Novelty::Unknown => {
                let why = format!("only {INDEXES} indexes are kept, and later ones do not rise");
                findings.unchecked.add_because(BlindSpot::DumpParts, 1, &why);
            }
        }
        if load.process != self.process && !self.writers.contains(&load.process) {
            self.note(DumpFault::OtherProcess { said: load.process, name: name() }, 1);
        }
        let start = clock.lifetime.start.saturating_sub(SLACK).max(1);
        let wrong = match load.time {
            time if clock.is_counter => (time == 0 || (start > 1 && (start..=clock.lifetime.end).contains(&time)))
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

    pub fn written_by_another(&mut self, site: &Site, findings: &mut Findings) {
        self.writers.insert(site.process);
        let fault = DumpFault::Foreign { writer: site.process, owner: self.process };
        self.report(fault, 1, Some(Evidence::new(Role::WriteMap, site)), findings);
    }

    pub fn close(&mut self, threads: &mut [ThreadEvent], findings: &mut Findings) {
        let Contents { mut names, faults, is_refused, .. } = self.take_contents();
        if let Some((lost, site)) = self.lost.take() {
            let is_back = |process, at, text| names.of(process, at).is_some_and(|name| name.text == text);
            let gone = lost.all().find(|&(process, code, name)| !is_back(process, code.start, name.text.clone()));
            gone.into_iter().for_each(|(_, _, name)| self.report_loss(name.text.to_string(), site.clone(), findings));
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
