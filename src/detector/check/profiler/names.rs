//! The names that perf gets from one map or one jitdump.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rangemap::{RangeMap, RangeSet};

use crate::detector::check::faults::{Consumer, DescriptionFault, Fault};
use crate::detector::check::findings::{Evidence, Occurrence};
use crate::detector::check::samples::{Neighbour, Samples};
use crate::detector::trace::{Address, Claim, Found, Placements, Stray, Untruth};

/// Past this many pieces of code, only the blocks of this size are kept in which there is more.
pub const PIECES: usize = 1 << 18;
const BLOCK: u64 = 1 << 20;

#[derive(Clone, PartialEq, Eq)]
pub struct Name {
    pub text: Rc<str>,
    /// From when on perf has some name for that code.
    pub since: u64,
}

#[derive(Default)]
pub struct Names {
    /// A jitdump can have the code of several processes.
    by_process: BTreeMap<u32, RangeMap<Address, Name>>,
    pieces: usize,
    overflow: RangeSet<Address>,
    pub placements: Placements,
    /// What a finding calls one of its records, and how its file was opened.
    record: &'static str,
    opening: Option<Evidence>,
}

impl Names {
    pub fn new(record: &'static str, opening: Option<Evidence>) -> Self {
        Self { record, opening, ..Self::default() }
    }

    pub fn add(&mut self, process: u32, code: Range<Address>, text: Rc<str>, since: u64) {
        if code.is_empty() {
            return;
        }
        if self.pieces < PIECES {
            let names = self.by_process.entry(process).or_default();
            let (before, since) =
                (names.len(), names.overlapping(&code).fold(since, |since, (_, old)| since.min(old.since)));
            names.insert(code, Name { text, since });
            self.pieces = self.pieces + names.len() - before;
        } else if self.overflow.len() < PIECES {
            self.overflow.insert(Address(code.start.0 / BLOCK * BLOCK)..Address(code.end.0 | (BLOCK - 1)));
        }
    }

    /// What the file calls the code at `at` in the end, whether or not perf asks it.
    pub fn of(&self, process: u32, at: Address) -> Option<&Name> {
        self.by_process.get(&process)?.get(&at)
    }

    pub fn all(&self) -> impl Iterator<Item = (u32, &Range<Address>, &Name)> {
        self.by_process.iter().flat_map(|(&process, names)| names.iter().map(move |(code, name)| (process, code, name)))
    }

    /// From when on perf shows a name for the code at `at`.
    pub fn shown_since(&self, process: u32, at: Address) -> Option<u64> {
        let is_looked_up = !self.placements.files.iter().any(|(code, _)| code.contains(&at));
        self.of(process, at).filter(|_| is_looked_up).map(|name| name.since)
    }

    /// Whether the code at `at` may have a name that has not been kept.
    pub fn may_name(&self, at: Address) -> bool {
        self.overflow.contains(&at) || self.overflow.len() == PIECES
    }

    pub fn neighbour(&self, process: u32, at: Address) -> Option<Neighbour> {
        let (names, below, above) = (self.by_process.get(&process)?, Address::NULL..at, at..Address(u64::MAX));
        let around = names.overlapping(&below).next_back().into_iter().chain(names.overlapping(&above).next());
        Neighbour::nearest(at, around.map(|(code, name)| Neighbour { name: name.text.to_string(), code: code.clone() }))
    }

    /// `samples` are those of the file's own process that have no name.
    pub fn misplaced(&self, process: u32, samples: &Samples) -> impl Iterator<Item = Occurrence> {
        let faults = self.placements.strays.iter().filter_map(move |stray| self.judge(process, stray, samples));
        faults.map(|fault| Occurrence { fault, origin: None, evidence: Vec::from_iter(self.opening.clone()) })
    }

    /// A name for data harms nobody, and code may have come and gone between two looks at the mappings.
    fn judge(&self, process: u32, stray: &Stray, samples: &Samples) -> Option<Fault> {
        let (code, name) = self.by_process.get(&process)?.get_key_value(&stray.at)?;
        let has_run_unnamed =
            |start: Address| samples.unnamed.range(start.span(code.end.0 - code.start.0)).next().is_some();
        let is_misplaced = match stray.found {
            Found::Impossible => true,
            Found::Unmapped => stray.meant.is_some() || samples.has_notable_gaps(),
            Found::Data | Found::Blank => {
                stray.meant.is_some_and(has_run_unnamed) || (self.placements.in_code == 0 && samples.has_notable_gaps())
            }
        };
        let name = format!("{} for {}", self.record, name.text);
        let untruth = Untruth::Misplaced { claim: Claim::Symbols, stray: *stray };
        is_misplaced.then_some(Fault::Description(DescriptionFault::Untrue { consumer: Consumer::Perf, name, untruth }))
    }
}
