//! The pages that JIT code and data live in.
//!
//! They come from reserved ranges of addresses, so that 32-bit offsets reach from one module to another. Each range has
//! a zone for each protection. The kernel merges neighbouring pages there, so a module adds no mapping of its own.

#![expect(unsafe_code, reason = "maps memory")]

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, ptr};

use parking_lot::Mutex;

use super::ranges::FreeRanges;
use crate::arch::page_size;
use crate::jit::address_space;

/// It costs addresses and no memory. Three fit in the reach of a 32-bit offset.
const ZONE_SIZE: u64 = 512 << 20;

/// Each inaccessible hole in a zone costs two mappings. Beyond this many, freed pages stay mapped, as zeroes.
const MAX_HOLES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Protection(c_int);

impl Protection {
    pub const CODE: Self = Self(libc::PROT_READ | libc::PROT_EXEC);
    pub const CONSTANT: Self = Self(libc::PROT_READ);
    pub const DATA: Self = Self(libc::PROT_READ | libc::PROT_WRITE);
    const NONE: Self = Self(libc::PROT_NONE);

    pub fn from_bits(bits: u64) -> Self {
        Self(bits as c_int & (Self::CODE.0 | Self::DATA.0))
    }

    pub fn is_executable(self) -> bool {
        self.0 & libc::PROT_EXEC != 0
    }
}

pub struct Zone {
    /// What its pages are to have in the end.
    pub protection: Protection,
    free: Mutex<FreeRanges>,
}

impl Zone {
    /// Zones that end at about `top`, or else wherever the kernel likes. They are empty if it refuses.
    pub fn reserve(top: Option<u64>) -> [Self; 3] {
        let size = (address_space::affordable(3 * ZONE_SIZE) / 3).next_multiple_of(page_size());
        let hint = top.and_then(|top| top.checked_sub(3 * size)).unwrap_or(0);
        // SAFETY: a hint replaces nothing.
        let mut next = unsafe { map(hint..hint + 3 * size, Protection::NONE, 0) }.ok();
        [Protection::DATA, Protection::CONSTANT, Protection::CODE].map(|protection| {
            let mut free = FreeRanges::default();
            if let Some(start) = &mut next {
                free.give_back(*start..*start + size);
                *start += size;
            }
            Self { protection, free: free.into() }
        })
    }

    /// `size` is a multiple of the size of a page. It gives `None` if there is no room.
    pub fn take(&'static self, size: u64, protection: Protection) -> Option<Pages> {
        let range = self.free.lock().take(size)?;
        let pages = Pages { range, zone: Some(self), is_reusable: true.into() };
        // SAFETY: a range that was free in the zone is ours, and holds nothing.
        unsafe { map(pages.range(), protection, libc::MAP_FIXED) }.ok().map(|_| pages)
    }
}

/// # Safety
///
/// With `MAP_FIXED`, nothing may still use what is mapped in `range`.
unsafe fn map(range: Range<u64>, protection: Protection, flags: c_int) -> io::Result<u64> {
    // The kernel does not merge pages that it has accounted for with pages that it has not.
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | flags;
    let (at, size) = (ptr::without_provenance_mut(range.start as usize), (range.end - range.start) as usize);
    // SAFETY: the caller guarantees that what this replaces is out of use.
    let start = unsafe { libc::mmap(at, size, protection.0, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(refusal());
    }
    if protection == Protection::NONE {
        // SAFETY: it only keeps the empty range out of core files.
        unsafe { libc::madvise(start, size, libc::MADV_DONTDUMP) };
    }
    Ok(start.expose_provenance() as u64)
}

/// Why the kernel has just refused to map or to protect pages.
fn refusal() -> io::Error {
    let why = io::Error::last_os_error();
    let cause = match why.kind() {
        io::ErrorKind::PermissionDenied => {
            "PR_SET_MDWE, SELinux or a sandbox forbids this process to make memory executable"
        }
        _ => "the process may have reached vm.max_map_count or its limit on addresses",
    };
    io::Error::other(format!("cannot map memory for it: {why}; {cause}"))
}

/// Whole pages, which begin as zeroes. Dropping it frees them.
pub struct Pages {
    range: Range<u64>,
    zone: Option<&'static Zone>,
    is_reusable: AtomicBool,
}

impl Pages {
    /// A mapping of its own, wherever the kernel likes. `size` is a multiple of the size of a page.
    pub fn anywhere(size: u64, protection: Protection) -> io::Result<Self> {
        // SAFETY: it replaces nothing.
        let start = unsafe { map(0..size, protection, 0) }?;
        Ok(Self { range: start..start + size, zone: None, is_reusable: true.into() })
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// # Safety
    ///
    /// Nothing may go on using `part` in a way that `protection` forbids.
    pub unsafe fn protect(&self, part: Range<u64>, protection: Protection) -> io::Result<()> {
        assert!(self.range.start <= part.start && part.start <= part.end && part.end <= self.range.end);
        let start = ptr::without_provenance_mut(part.start as usize);
        // SAFETY: the pages are ours, and the caller vouches for their users.
        let failed = unsafe { libc::mprotect(start, (part.end - part.start) as usize, protection.0) } != 0;
        if failed { Err(refusal()) } else { Ok(()) }
    }

    /// Keeps other code from ever having these addresses. The memory is still given back.
    pub fn never_reuse(&self) {
        self.is_reusable.store(false, Ordering::Relaxed);
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let (start, size) = (ptr::without_provenance_mut(self.range.start as usize), self.range.end - self.range.start);
        let is_reusable = *self.is_reusable.get_mut();
        let crowded = self.zone.filter(|zone| zone.free.lock().count() > MAX_HOLES);
        // SAFETY: the pages are ours, and their owner is done with them. If a call fails, their memory stays in use.
        unsafe {
            if is_reusable && self.zone.is_none() {
                libc::munmap(start, size as usize);
            } else {
                let _ = map(self.range(), crowded.map_or(Protection::NONE, |zone| zone.protection), libc::MAP_FIXED);
            }
        }
        self.zone.filter(|_| is_reusable).inspect(|zone| zone.free.lock().give_back(self.range()));
    }
}
