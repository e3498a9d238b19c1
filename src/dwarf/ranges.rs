//! Values that each hold for a range of addresses.

use std::ops::Range;

/// Sorted by where they start. A range hides the rest of any that it starts within.
pub struct Ranges<T>(Box<[(Range<u64>, T)]>);

impl<T> Ranges<T> {
    pub fn at(&self, address: u64) -> Option<&(Range<u64>, T)> {
        self.0[..self.0.partition_point(|(range, _)| range.start <= address)].last().filter(|it| address < it.0.end)
    }

    pub fn starting_within(&self, part: &Range<u64>) -> &[(Range<u64>, T)] {
        let [start, end] = [part.start, part.end].map(|bound| self.0.partition_point(|(range, _)| range.start < bound));
        &self.0[start..end]
    }
}

impl<T> FromIterator<(Range<u64>, T)> for Ranges<T> {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, T)>>(values: I) -> Self {
        let mut values = Box::from_iter(values.into_iter().filter(|(range, _)| !range.is_empty()));
        values.sort_by_key(|(range, _)| range.start);
        Self(values)
    }
}
