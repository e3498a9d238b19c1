//! Which entry lies where in memory.

use std::collections::BTreeMap;
use std::ops::Range;

/// The slot of a live entry.
type SlotIndex = u32;

/// An entry has one for each of its sections, so it has no padding.
#[repr(Rust, packed(4))]
struct Claim {
    end: u64,
    owner: SlotIndex,
}

/// Disjoint ranges, none of them empty. Each is known by its start.
pub(super) struct Occupancy(BTreeMap<u64, Claim>);

impl Occupancy {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The highest range that overlaps `range`, with its owner.
    fn last_within(&self, range: &Range<u64>) -> Option<(Range<u64>, SlotIndex)> {
        let (&start, &Claim { end, owner }) = self.0.range(..range.end).next_back()?;
        (range.start < end).then_some((start..end, owner))
    }

    /// Some entry that overlaps `range`.
    pub fn owner_within(&self, range: &Range<u64>) -> Option<SlotIndex> {
        self.last_within(range).map(|(_, owner)| owner)
    }

    /// Gives `range` to `owner`. No other entry may lie there, but the sections of one image may overlap each other.
    pub fn claim(&mut self, mut range: Range<u64>, owner: SlotIndex) {
        while let Some((own, _)) = self.last_within(&range) {
            self.0.remove(&own.start);
            range = range.start.min(own.start)..range.end.max(own.end);
        }
        self.0.insert(range.start, Claim { end: range.end, owner });
    }

    /// Undoes `claim`, if there was one.
    pub fn release(&mut self, range: &Range<u64>, owner: SlotIndex) {
        if let Some((own, _)) = self.last_within(range).filter(|&(_, other)| other == owner) {
            self.0.remove(&own.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    fn range() -> impl Strategy<Value = Range<u64>> {
        (0..30_u64, 1..8_u64).prop_map(|(start, length)| start..start + length)
    }

    proptest! {
        #[test]
        fn it_evicts_what_a_plain_list_would(images in prop::collection::vec(prop::collection::vec(range(), 1..3), 1..12)) {
            let (mut occupancy, mut plain) = (Occupancy::new(), HashMap::<SlotIndex, Vec<Range<u64>>>::new());
            for (image, key) in images.into_iter().zip(0..) {
                for new in &image {
                    let overlaps = |old: &Vec<Range<u64>>| old.iter().any(|it| it.start < new.end && new.start < it.end);
                    while let Some(owner) = occupancy.owner_within(new) {
                        let old = plain.remove(&owner).unwrap();
                        prop_assert!(overlaps(&old));
                        old.iter().for_each(|range| occupancy.release(range, owner));
                    }
                    prop_assert!(!plain.values().any(overlaps));
                }
                image.iter().for_each(|range| occupancy.claim(range.clone(), key));
                plain.insert(key, image);
            }
            plain.iter().for_each(|(&key, image)| image.iter().for_each(|range| occupancy.release(range, key)));
            prop_assert!(occupancy.is_empty());
        }
    }
}
