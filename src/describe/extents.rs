//! The stretches of memory that hold one description's code and no other's.
//!
//! libgcc takes a table to own every address from its first function to its last, so each extent gets a table of its
//! own. perf puts a function's frame rules behind it, so they must end within its extent.

use std::ops::Range;

/// Sorts ranges, and joins those that touch. Any gap may hold another description's function.
pub fn join(ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges = Vec::from_iter(ranges.into_iter().filter(|range| !range.is_empty()));
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let is_joined = next.start <= kept.end;
        if is_joined {
            kept.end = kept.end.max(next.end);
        }
        is_joined
    });
    ranges
}

/// The extent that holds all of `code`.
pub fn holding<'a>(extents: &'a [Range<u64>], code: &Range<u64>) -> Option<&'a Range<u64>> {
    extents[..extents.partition_point(|extent| extent.start <= code.start)].last().filter(|it| code.end <= it.end)
}

#[test]
fn no_gap_is_bridged() {
    let extents = join([0x30..0x38, 0x20..0x28, 0x28..0x2a, 0x22..0x24]);
    assert_eq!(extents, [0x20..0x2a, 0x30..0x38]);
    assert_eq!([0x20..0x2a, 0x20..0x2b, 1..2].map(|code| holding(&extents, &code)), [Some(&extents[0]), None, None]);
}
