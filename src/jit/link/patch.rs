//! Writes to pages that no mapping lets us write to, as a debugger does.
//!
//! That is how new code joins a page in which other threads are running. A second, writable mapping would have to be a
//! shared one, in which gdb cannot set breakpoints, and through which a forked child would change its parent's code.

#![expect(unsafe_code, reason = "writes to this process's memory")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::{io, ptr};

use super::pages::{Pages, Protection};
use crate::arch::page_size;

/// It is never kept for long: after a fork it would still write to the parent, and the host may close any file.
pub struct Patcher(File);

impl Patcher {
    pub fn open() -> io::Result<Self> {
        File::options().write(true).open("/proc/thread-self/mem").map(Self)
    }

    /// A kernel or a sandbox may forbid it, and so does a process that has made itself undumpable.
    pub fn is_available() -> bool {
        static WORKS: OnceLock<bool> = OnceLock::new();
        Self::open().is_ok_and(|patcher| *WORKS.get_or_init(|| patcher.works()))
    }

    fn works(&self) -> bool {
        let Ok(page) = Pages::anywhere(page_size(), Protection::CONSTANT) else { return false };
        let at = page.range().start;
        // SAFETY: the page is ours, and readable.
        unsafe { self.write(at, &[1]).is_ok() && ptr::with_exposed_provenance::<u8>(at as usize).read_volatile() == 1 }
    }

    /// # Safety
    ///
    /// The bytes at `address` must be the caller's, and out of use.
    pub unsafe fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}
