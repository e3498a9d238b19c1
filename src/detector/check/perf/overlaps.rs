//! The lines of a map in their order, and what it costs that some give one address different names.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use rangemap::{RangeMap, RangeSet};

use super::symbol_tree::SymbolTree;
use crate::detector::check::faults::{Misnaming, Overlap};
use crate::detector::check::samples::Weight;
use crate::detector::trace::{Address, Placements};

/// A finding lists this many of the functions whose samples go astray.
const LISTED_NAMES: usize = 3;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line {
    pub start: Address,
    pub end: Address,
    pub name: Rc<str>,
}

impl Line {
    pub fn code(&self) -> Range<Address> {
        self.start..self.end
    }
}

/// Lines are known by their places in the map.
#[derive(Default)]
pub struct History {
    pub lines: Vec<Line>,
    /// The latest line for each address.
    current: RangeMap<Address, usize>,
    /// Each line that has come over one with another name, after that one.
    clashes: Vec<(usize, usize)>,
    /// The samples by the line that was the latest for their address, and that address.
    samples: BTreeMap<(usize, Address), Weight>,
    /// This many lines are from before an `exec`.
    pub outdated: usize,
    pub rewritten: BTreeSet<Address>,
    /// The code has been looked at, and no other process has written lines, so `rewritten` can be relied on.
    pub is_compared: bool,
}

impl History {
    pub fn add(&mut self, line: Line) {
        let (code, new) = (line.code(), self.lines.len());
        let old = self.current.overlapping(&code).map(|(_, &old)| old).find(|&old| self.lines[old].name != line.name);
        self.clashes.extend(old.map(|old| (old, new)));
        self.current.insert(code, new);
        self.lines.push(line);
    }

    pub fn sampled(&mut self, at: Address, weight: Weight) {
        if let Some(&line) = self.current.get(&at) {
            *self.samples.entry((line, at)).or_default() += weight;
        }
    }

    /// The lines that no later one has replaced altogether, and that are not outdated.
    pub fn current(&self) -> impl Iterator<Item = &Line> {
        self.current.iter().filter(|&(_, &line)| line >= self.outdated).map(|(_, &line)| &self.lines[line])
    }

    /// Two names for one function come together, with no run and no other code in between.
    fn are_aliases(&self, old: usize, new: usize) -> bool {
        let code = self.lines[new].code();
        self.is_compared
            && (old + 1, self.lines[old].code()) == (new, code.clone())
            && new != self.outdated
            && self.samples.range((old, Address::NULL)..(new, Address::NULL)).next().is_none()
            && self.rewritten.range(code).next().is_none()
    }

    /// The clashes that can cost a sample its name. Names for data, such as bytecode, cannot.
    pub fn overlaps(&self, placements: &Placements) -> Vec<Overlap> {
        let set = |ranges: &[Range<Address>]| RangeSet::from_iter(ranges.iter().filter(|it| !it.is_empty()).cloned());
        let (mapped, executable) = (set(&placements.mapped), set(&placements.executable));
        let is_data = |at: &Address| !executable.contains(at) && (mapped.contains(at) || placements.in_code > 0);
        let clashes = self.clashes.iter().filter(|&&(old, new)| !self.are_aliases(old, new));
        let overlaps = clashes.map(|&(old, new)| (&self.lines[old], &self.lines[new])).map(|(old, new)| Overlap {
            at: old.start.max(new.start),
            old: old.name.to_string(),
            new: new.name.to_string(),
        });
        overlaps.filter(|overlap| !is_data(&overlap.at)).collect()
    }

    /// What perf makes of the samples, of which there are `all` in JIT code, and where the worst of them are.
    pub fn misnaming(&self, all: Weight) -> (Misnaming, Option<Address>) {
        let mut tree = SymbolTree::default();
        self.lines.iter().for_each(|line| tree.add(line.code()));
        let mut wrong = HashMap::<(&str, Option<&str>), (Weight, Address)>::new();
        for (&(line, at), &weight) in &self.samples {
            let shown = tree.find(at);
            let is_alias =
                shown.is_some_and(|shown| (shown.min(line)..shown.max(line)).all(|it| self.are_aliases(it, it + 1)));
            let names = (&*self.lines[line].name, shown.map(|shown| &*self.lines[shown].name));
            if !is_alias && names.1 != Some(names.0) {
                wrong.entry(names).or_insert((Weight::default(), at)).0 += weight;
            }
        }
        let mut wrong = Vec::from_iter(wrong);
        wrong.sort_by_key(|&(names, (weight, _))| (Reverse(weight.microseconds), names));
        let worst = wrong.iter().take(LISTED_NAMES);
        let worst = worst
            .map(|&((own, shown), (weight, _))| (own.to_owned(), shown.map(str::to_owned), weight.share_of(all, 100)));
        let sum: Weight = wrong.iter().map(|&(_, (weight, _))| weight).sum();
        let misnaming =
            Misnaming { samples: all.samples, wrong: sum.share_of(all, all.samples), worst: worst.collect() };
        (misnaming, wrong.first().map(|&(_, (_, at))| at))
    }
}
