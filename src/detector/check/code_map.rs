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

    /// An owner of some of this code, and an address that they share.
    ///
    /// Only the nearest range below is looked at. That is exact until two different ranges overlap, and by then there
    /// is a finding.
    pub fn overlap(&self, code: &[Range<Address>]) -> Option<(Address, Address)> {
        code.iter().find_map(|code| {
            let (&(start, owner), &end) = self.0.range(..(code.end, Address::NULL)).next_back()?;
            (end > code.start).then_some((owner, start.max(code.start)))
        })
    }
}
