//! The free parts of a range of addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct FreeRanges {
    /// From the start of each to its end. No two touch.
    ends: BTreeMap<u64, u64>,
    /// The size and the start of each.
    sizes: BTreeSet<(u64, u64)>,
}

impl FreeRanges {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// Takes the top of the smallest range that has room.
    pub fn take(&mut self, size: u64) -> Option<Range<u64>> {
        let &(_, start) = self.sizes.range((size, 0)..).next()?;
        let end = self.remove(start)?;
        self.insert(start..end - size);
        Some(end - size..end)
    }

    pub fn give_back(&mut self, Range { start, end }: Range<u64>) {
        let end = self.remove(end).unwrap_or(end);
        let before = self.ends.range(..start).next_back().filter(|&(_, &before_end)| before_end == start);
        let start = before.map_or(start, |(&before, _)| before);
        self.remove(start);
        self.insert(start..end);
    }

    fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.ends.insert(range.start, range.end);
            self.sizes.insert((range.end - range.start, range.start));
        }
    }

    fn remove(&mut self, start: u64) -> Option<u64> {
        self.ends.remove(&start).inspect(|end| _ = self.sizes.remove(&(end - start, start)))
    }
}

#[test]
fn the_tightest_room_is_taken_and_freed_neighbours_merge() {
    let mut free = FreeRanges::default();
    free.give_back(0..10);
    assert_eq!([2, 3, 4, 2].map(|size| free.take(size)), [Some(8..10), Some(5..8), Some(1..5), None]);
    for range in [8..10, 1..5] {
        free.give_back(range);
    }
    assert_eq!([6, 1].map(|size| free.take(size)), [None, Some(9..10)]);
    for range in [9..10, 5..8] {
        free.give_back(range);
    }
    assert_eq!((free.count(), free.take(10)), (1, Some(0..10)));
}
