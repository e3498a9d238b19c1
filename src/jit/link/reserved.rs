//! Keeps the addresses that a perf map has named from being used for other code. A map cannot say that code has gone.

#![expect(unsafe_code, reason = "maps inaccessible memory where there is none")]

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;

use parking_lot::Mutex;

use crate::arch::PAGE;

/// `start -> end` of the memory that has been named and is not reserved: that of loaded modules, and any that some
/// other mapping has taken in the moment after its module was unloaded.
static NAMED: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

/// Drop it once the memory has been unmapped. It then reserves the addresses, which costs no memory.
pub struct Reservation {
    pages: Range<u64>,
    /// No earlier module has been named here.
    pub is_fresh: bool,
}

impl Reservation {
    pub fn new(extent: Range<u64>) -> Self {
        let (pages, mut named) = (extent.start / PAGE * PAGE..extent.end.next_multiple_of(PAGE), NAMED.lock());
        let is_fresh = named.range(..pages.end).next_back().is_none_or(|(_, &end)| end <= pages.start);
        named.extend(is_fresh.then_some((pages.start, pages.end)));
        Self { pages, is_fresh }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Range { start, end } = self.pages;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: with `MAP_FIXED_NOREPLACE`, it fails if anything is mapped there.
        let at = unsafe {
            libc::mmap(
                ptr::without_provenance_mut(start as usize),
                (end - start) as usize,
                libc::PROT_NONE,
                flags,
                -1,
                0,
            )
        };
        if at.addr() as u64 == start {
            NAMED.lock().extract_if(start..end, |_, &mut named_end| named_end <= end).for_each(drop);
        }
    }
}
