//! Which entry lies where in memory.
//!
//! One sorted tree would make every load slower as entries mount up. So the address space is cut into regions that are
//! found by hashing, and only the few stretches in one region are kept in order.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use foldhash::fast::FixedState;

use super::key::SLOT_BITS;

/// 256 KiB, which is 64 sections where each has a page to itself.
const REGION_BITS: u32 = 18;

/// A range longer than this, 64 MiB, is not cut up. Few such fit in memory, so those are searched one by one.
const VAST: u64 = 256 << REGION_BITS;

/// The slot of a live entry.
type SlotIndex = u32;

/// The part of a range that lies in one region: two offsets and the owner. An entry has one for each of its sections,
/// so they are packed.
#[derive(Clone, Copy)]
struct Stretch(u64);

impl Stretch {
    /// An offset may be the region's very end.
    const OFFSET_BITS: u32 = REGION_BITS + 1;

    fn new(part: Range<u32>, owner: SlotIndex) -> Self {
        const { assert!(2 * Self::OFFSET_BITS + SLOT_BITS <= u64::BITS) };
        Self((u64::from(owner) << Self::OFFSET_BITS | u64::from(part.end)) << Self::OFFSET_BITS | u64::from(part.start))
    }

    fn start(self) -> u32 {
        self.0 as u32 % (1 << Self::OFFSET_BITS)
    }

    fn end(self) -> u32 {
        Self(self.0 >> Self::OFFSET_BITS).start()
    }

    fn owner(self) -> SlotIndex {
        (self.0 >> (2 * Self::OFFSET_BITS)) as SlotIndex
    }
}

pub(super) struct Occupancy {
    /// Each region's stretches are disjoint and in order.
    regions: HashMap<u64, Vec<Stretch>, FixedState>,
    vast: Vec<(Range<u64>, SlotIndex)>,
    /// The region that was emptied last. It stays in the map, since the next load is likely to land there.
    idle: Option<u64>,
}

/// No range here is empty.
fn regions(range: &Range<u64>) -> RangeInclusive<u64> {
    range.start >> REGION_BITS..=(range.end - 1) >> REGION_BITS
}

/// The offsets that `range` covers in a region that it touches.
fn clip(range: &Range<u64>, region: u64) -> Range<u32> {
    let offset = |address: u64| address.saturating_sub(region << REGION_BITS).min(1 << REGION_BITS) as u32;
    offset(range.start)..offset(range.end)
}

/// The indices of the stretches that overlap `part`.
fn overlapping(stretches: &[Stretch], part: &Range<u32>) -> Range<usize> {
    let first = stretches.partition_point(|stretch| stretch.end() <= part.start);
    first..first + stretches[first..].iter().take_while(|stretch| stretch.start() < part.end).count()
}

impl Occupancy {
    pub const fn new() -> Self {
        Self { regions: HashMap::with_hasher(FixedState::with_seed(0)), vast: Vec::new(), idle: None }
    }

    pub fn is_empty(&self) -> bool {
        self.regions.len() == usize::from(self.idle.is_some()) && self.vast.is_empty()
    }

    /// Some entry that overlaps `range`.
    pub fn owner_within(&self, range: &Range<u64>) -> Option<SlotIndex> {
        let in_region = |region: u64| {
            let stretches = self.regions.get(&region)?;
            stretches[overlapping(stretches, &clip(range, region))].first().map(|stretch| stretch.owner())
        };
        let found = match regions(range) {
            touched if range.end - range.start > VAST => {
                self.regions.keys().copied().filter(|region| touched.contains(region)).find_map(in_region)
            }
            mut touched => touched.find_map(in_region),
        };
        found.or_else(|| self.vast.iter().find(|(it, _)| it.start < range.end && range.start < it.end).map(|it| it.1))
    }

    /// Gives `range` to `owner`. No other entry may lie there, but the sections of one image may overlap each other.
    pub fn claim(&mut self, range: Range<u64>, owner: SlotIndex) {
        if range.end - range.start > VAST {
            return self.vast.push((range, owner));
        }
        for region in regions(&range) {
            let (stretches, mut part) = (self.regions.entry(region).or_default(), clip(&range, region));
            let own = overlapping(stretches, &part);
            for _ in own.clone() {
                let old = stretches.remove(own.start);
                part = part.start.min(old.start())..part.end.max(old.end());
            }
            stretches.insert(own.start, Stretch::new(part, owner));
            self.idle.take_if(|idle| *idle == region);
        }
    }

    /// Undoes `claim`, if there was one.
    pub fn release(&mut self, range: &Range<u64>, owner: SlotIndex) {
        if range.end - range.start > VAST {
            return self.vast.retain(|&(_, other)| other != owner);
        }
        for region in regions(range) {
            let Some(stretches) = self.regions.get_mut(&region) else { continue };
            for index in overlapping(stretches, &clip(range, region)).rev() {
                if stretches[index].owner() == owner {
                    stretches.remove(index);
                }
            }
            if stretches.is_empty()
                && let Some(earlier) = self.idle.replace(region).filter(|&earlier| earlier != region)
            {
                self.regions.remove(&earlier);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Ranges that end near the edges of regions, and on either side of being vast.
    fn range() -> impl Strategy<Value = Range<u64>> {
        let address = || (prop::sample::select(&[0, 1, 2, 3, 257, 258, (1 << 46) - 1]), 0..4_u64, any::<bool>());
        let place = |(region, step, from_end): (u64, u64, bool)| {
            (region << REGION_BITS) + if from_end { (1 << REGION_BITS) - 1 - step } else { step }
        };
        let between = move |(a, b)| place(a).min(place(b))..place(a).max(place(b));
        (address(), address()).prop_map(between).prop_filter("not empty", |range| !range.is_empty())
    }

    proptest! {
        #[test]
        fn it_evicts_what_a_plain_list_would(images in prop::collection::vec(prop::collection::vec(range(), 1..3), 1..12)) {
            let (mut occupancy, mut plain) = (Occupancy::new(), HashMap::<SlotIndex, Vec<Range<u64>>>::new());
            for (image, key) in images.into_iter().zip((0..1 << SLOT_BITS).rev()) {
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
