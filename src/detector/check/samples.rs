//! The samples of one process, as one consumer of descriptions stands to them.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range, RangeInclusive};

use super::faults::{Consumer, DescriptionFault, Fault, Gap};
use super::findings::{Evidence, Occurrence};
use super::role::Role;
use crate::detector::trace::{Address, Site};

/// Code that has no name is worth a finding from this many samples on, if they are a hundredth of all in JIT code.
const NOTABLE_SAMPLES: u64 = 10;

/// Samples that lie closer than this are taken to be in one piece of code, unless described code lies between them.
const GAP_WITHIN: u64 = 256;

/// Code that is further away says nothing of a sample.
const NEIGHBOURHOOD: u64 = 1 << 20;

/// A finding lists this many pieces.
const LISTED_GAPS: usize = 3;

/// The rate changes during a run, so shares go by the time that samples stand for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    pub samples: u64,
    pub microseconds: u64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.microseconds = self.microseconds.saturating_add(other.microseconds);
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        weights.for_each(|weight| sum += weight);
        sum
    }
}

impl Weight {
    /// Its share of `whole`, as so many of `parts`. It is rounded up, so that something is never nothing.
    pub fn share_of(self, whole: Self, parts: u64) -> u64 {
        let share = (u128::from(self.microseconds) * u128::from(parts)).div_ceil(whole.microseconds.max(1).into());
        share.min(parts.into()) as u64
    }

    /// The part that comes before `moment`, if the samples are spread evenly over `times`.
    pub fn before(self, moment: u64, times: &RangeInclusive<u64>) -> Self {
        let whole = u128::from(times.end().saturating_sub(*times.start())) + 1;
        let part = u128::from(moment.saturating_sub(*times.start())).min(whole);
        let scale = |amount: u64| (u128::from(amount) * part / whole) as u64;
        Self { samples: scale(self.samples), microseconds: scale(self.microseconds) }
    }

    pub fn is_notable_in(self, whole: Self) -> bool {
        self.samples >= NOTABLE_SAMPLES && self.microseconds >= whole.microseconds / 100
    }
}

/// The described code that is nearest to some address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub name: String,
    pub code: Range<Address>,
}

impl Neighbour {
    /// The nearer of the code below `at` and the code above it.
    pub fn nearest(at: Address, candidates: impl Iterator<Item = Self>) -> Option<Self> {
        let distance = |it: &Self| at.0.saturating_sub(it.code.end.0).max(it.code.start.0.saturating_sub(at.0));
        candidates.filter(|it| distance(it) < NEIGHBOURHOOD).min_by_key(distance)
    }
}

#[derive(Clone, Default)]
pub struct Samples {
    /// All those in JIT code.
    pub all: Weight,
    /// Those that the consumer has no name for.
    pub unnamed: BTreeMap<Address, Weight>,
    sites: BTreeMap<Address, Site>,
}

impl Samples {
    pub fn add(&mut self, at: Address, weight: Weight, site: Option<&Site>, is_named: bool) {
        self.all += weight;
        self.sites.extend(site.map(|site| (at, site.clone())));
        if !is_named {
            *self.unnamed.entry(at).or_default() += weight;
        }
    }

    pub fn unnamed_weight(&self) -> Weight {
        self.unnamed.values().copied().sum()
    }

    pub fn has_notable_gaps(&self) -> bool {
        self.unnamed_weight().is_notable_in(self.all)
    }

    /// The `undescribed-code` that they amount to, if any.
    pub fn verdict(&self, consumer: Consumer, neighbour: impl Fn(Address) -> Option<Neighbour>) -> Option<Occurrence> {
        if !self.has_notable_gaps() {
            return None;
        }
        let mut pieces = self.pieces(&neighbour);
        pieces.sort_by_key(|(_, weight)| std::cmp::Reverse(weight.microseconds));
        let gap = |(code, weight): &(Range<Address>, Weight)| Gap {
            code: code.clone(),
            percent: weight.share_of(self.all, 100),
            neighbour: neighbour(code.start).map(|it| (it.name, it.code)),
        };
        let fault = DescriptionFault::Undescribed {
            consumer,
            percent: self.unnamed_weight().share_of(self.all, 100),
            samples: self.all.samples,
            gaps: pieces.iter().take(LISTED_GAPS).map(gap).collect(),
            other_gaps: pieces.len().saturating_sub(LISTED_GAPS),
        };
        let site = self.site_near(pieces.first()?.0.start);
        let evidence = Vec::from_iter(site.map(|site| Evidence::new(Role::Run, site)));
        Some(Occurrence { fault: Fault::Description(fault), origin: None, evidence })
    }

    fn pieces(&self, neighbour: impl Fn(Address) -> Option<Neighbour>) -> Vec<(Range<Address>, Weight)> {
        let mut pieces = Vec::<(Range<Address>, Weight)>::new();
        for (&at, &weight) in &self.unnamed {
            let is_divided =
                |code: &Range<Address>| neighbour(at).is_some_and(|it| (code.end..at).contains(&it.code.start));
            match pieces.last_mut().filter(|(code, _)| at.0 - code.end.0 < GAP_WITHIN && !is_divided(code)) {
                Some((code, sum)) => {
                    code.end = at.span(1).end;
                    *sum += weight;
                }
                None => pieces.push((at.span(1), weight)),
            }
        }
        pieces
    }

    pub fn site_near(&self, at: Address) -> Option<&Site> {
        self.sites.iter().min_by_key(|(own, _)| own.0.abs_diff(at.0)).map(|(_, site)| site)
    }
}
