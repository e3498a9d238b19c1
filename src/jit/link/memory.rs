//! The pages that JIT code and data live in.
//!
//! They come from one reserved range of addresses, so that 32-bit offsets reach from any module to any other. Objects
//! use such offsets for hidden symbols, as they may in a static link.

#![expect(unsafe_code, reason = "maps memory")]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::LazyLock;
use std::{io, ptr, slice};

use parking_lot::Mutex;

use crate::jit::address_space;

/// It costs addresses and no memory. What does not fit is mapped wherever the kernel likes.
const ARENA_SIZE: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Protection(c_int);

impl Protection {
    pub const CODE: Self = Self(libc::PROT_READ | libc::PROT_EXEC);
    pub const DATA: Self = Self(libc::PROT_READ | libc::PROT_WRITE);
    const NONE: Self = Self(libc::PROT_NONE);

    pub fn from_bits(bits: u64) -> Self {
        Self(bits as c_int & (Self::CODE.0 | Self::DATA.0))
    }

    pub fn bits(self) -> u64 {
        self.0 as u64
    }

    pub fn is_executable(self) -> bool {
        self.0 & libc::PROT_EXEC != 0
    }
}

struct Arena {
    whole: Range<u64>,
    /// From the start of each free range to its end. No two touch.
    free: Mutex<BTreeMap<u64, u64>>,
}

static ARENA: LazyLock<Arena> = LazyLock::new(|| {
    let size = address_space::affordable(ARENA_SIZE);
    // SAFETY: without an address, it replaces nothing.
    let whole = unsafe { map(None, size, Protection::NONE) }.map_or(0..0, |start| start..start + size);
    Arena { free: Mutex::new([(whole.start, whole.end)].into()), whole }
});

impl Arena {
    fn take(&self, size: u64) -> Option<u64> {
        let mut free = self.free.lock();
        let (&start, &end) = free.iter().find(|&(start, end)| end - start >= size)?;
        free.remove(&start);
        free.extend((start + size < end).then_some((start + size, end)));
        Some(start)
    }

    fn give_back(&self, Range { start, end }: Range<u64>) {
        let mut free = self.free.lock();
        let end = free.remove(&end).unwrap_or(end);
        let before = free.range(..start).next_back().filter(|&(_, &before_end)| before_end == start);
        let start = before.map_or(start, |(&before, _)| before);
        free.insert(start, end);
    }
}

/// # Safety
///
/// Nothing may still use what is mapped at `at`.
unsafe fn map(at: Option<u64>, size: u64, protection: Protection) -> io::Result<u64> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | at.map_or(0, |_| libc::MAP_FIXED);
    let at = ptr::without_provenance_mut(at.unwrap_or(0) as usize);
    // SAFETY: the caller guarantees that what this replaces is out of use.
    let start = unsafe { libc::mmap(at, size as usize, protection.0, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(out_of_memory());
    }
    if protection == Protection::NONE {
        // SAFETY: it only keeps the empty range out of core files.
        unsafe { libc::madvise(start, size as usize, libc::MADV_DONTDUMP) };
    }
    Ok(start.expose_provenance() as u64)
}

fn out_of_memory() -> io::Error {
    let why = io::Error::last_os_error();
    io::Error::other(format!("cannot map memory for it: {why}; the process may have reached vm.max_map_count"))
}

/// Whole pages, which begin as zeroes that can be written. Dropping it frees them.
pub struct Pages {
    range: Range<u64>,
    is_reusable: bool,
}

impl Pages {
    /// `size` is a multiple of the size of a page.
    pub fn new(size: u64) -> io::Result<Self> {
        let in_arena = ARENA.take(size);
        // SAFETY: a range that was free in the arena is ours, and holds nothing.
        let start = unsafe { map(in_arena, size, Protection::DATA) }
            .inspect_err(|_| in_arena.into_iter().for_each(|start| ARENA.give_back(start..start + size)))?;
        Ok(Self { range: start..start + size, is_reusable: true })
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// `None` unless all of `part` is inside.
    ///
    /// # Safety
    ///
    /// No code may use the pages yet, and none may have been protected.
    pub unsafe fn bytes(&mut self, part: Range<u64>) -> Option<&mut [u8]> {
        let start = ptr::with_exposed_provenance_mut(part.start as usize);
        // SAFETY: the part is mapped, and the caller guarantees that it is writable and that nothing else uses it.
        self.holds(&part).then(|| unsafe { slice::from_raw_parts_mut(start, (part.end - part.start) as usize) })
    }

    fn holds(&self, part: &Range<u64>) -> bool {
        self.range.start <= part.start && part.start <= part.end && part.end <= self.range.end
    }

    pub fn protect(&mut self, part: Range<u64>, protection: Protection) -> io::Result<()> {
        assert!(self.holds(&part));
        if part.is_empty() || protection == Protection::DATA {
            return Ok(());
        }
        let start = ptr::without_provenance_mut(part.start as usize);
        // SAFETY: the pages are ours, and no reference into them is alive.
        let failed = unsafe { libc::mprotect(start, (part.end - part.start) as usize, protection.0) } != 0;
        if failed { Err(out_of_memory()) } else { Ok(()) }
    }

    /// Keeps other code from ever having these addresses. The memory is still given back.
    pub fn never_reuse(&mut self) {
        self.is_reusable = false;
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let (start, size) = (self.range.start, self.range.end - self.range.start);
        // SAFETY: the pages are ours, and their owner is done with them. If either call fails, they leak.
        unsafe {
            if self.is_reusable && !ARENA.whole.contains(&start) {
                libc::munmap(ptr::without_provenance_mut(start as usize), size as usize);
            } else if map(Some(start), size, Protection::NONE).is_ok() && self.is_reusable {
                ARENA.give_back(self.range());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_room_is_taken_and_freed_neighbours_merge() {
        let arena = Arena { whole: 0..10, free: Mutex::new([(0, 10)].into()) };
        assert_eq!([2, 3, 4, 2].map(|size| arena.take(size)), [Some(0), Some(2), Some(5), None]);
        [0..2, 5..9].into_iter().for_each(|range| arena.give_back(range));
        assert_eq!([6, 5].map(|size| arena.take(size)), [None, Some(5)]);
        [5..10, 2..5].into_iter().for_each(|range| arena.give_back(range));
        assert_eq!(arena.take(10), Some(0));
    }
}
