//! Says whose code lies at an address. An owner is an entry or a table, and is known by its own address.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::detector::trace::Address;

/// `(start of code, owner) -> end of code`.
#[derive(Clone, Default)]
pub(super) struct CodeMap(BTreeMap<(Address, Address), Address>);

impl CodeMap {
    pub fn insert(&mut self, owner: Address, code: &[Range<Address>]) {
        self.0.extend(code.iter().map(|code| ((code.start, owner), code.end)));
    }

    pub fn remove(&mut self, owner: Address, code: &[Range<Address>]) {
        code.iter().for_each(|code| _ = self.0.remove(&(code.start, owner)));
    }

    /// The code just below `at` and just above it, each with its owner.
    pub fn around(&self, at: Address) -> impl Iterator<Item = (Address, Range<Address>)> {
        let (below, above) =
            (self.0.range(..(at, Address::NULL)).next_back(), self.0.range((at, Address::NULL)..).next());
        below.into_iter().chain(above).map(|(&(start, owner), &end)| (owner, start..end))
    }

    /// An owner of some of this code, and an address that they share.
    pub fn overlap(&self, code: &[Range<Address>]) -> Option<(Address, Address)> {
        self.overlaps(code).next()
    }

    /// All of those. The search ends at the first range below that does not overlap, which is exact while the ranges
    /// here are disjoint.
    pub fn overlaps(&self, code: &[Range<Address>]) -> impl Iterator<Item = (Address, Address)> {
        code.iter().flat_map(|code| {
            let below = self.0.range(..(code.end, Address::NULL)).rev();
            below.take_while(|&(_, &end)| end > code.start).map(|(&(start, owner), _)| (owner, start.max(code.start)))
        })
    }
}
