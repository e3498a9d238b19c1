//! Maps files so that we survive if the program truncates one.
//!
//! Touching a page past a file's new end raises SIGBUS, which would kill us and with us the program. The handler puts a
//! page of zeros there, and every reader of these files already takes their bytes as untrusted.

#![expect(unsafe_code, reason = "libraries of 150 MB are searched without being read")]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::sync::Once;

use memmap2::Mmap;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::detector::arch::page_size;

pub(super) fn map(file: &File) -> io::Result<Mmap> {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        let action = SigAction::new(SigHandler::SigAction(fill_with_zeros), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler makes only system calls.
        unsafe { sigaction(Signal::SIGBUS, &action) }.expect("SIGBUS can be caught");
    });
    // SAFETY: another process can change the bytes, which nothing can prevent. They are only parsed, with every offset
    // checked against a length that does not change, and `Mapped::is_intact` is asked before names are taken from them.
    unsafe { Mmap::map(file) }
}

extern "C" fn fill_with_zeros(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    const FLAGS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the kernel has filled `info` in. With this code, its address is in a page of a file that has no contents
    // any more, so replacing that page loses nothing.
    unsafe {
        let page = (*info).si_addr().map_addr(|address| address & !(page_size() as usize - 1));
        let is_truncated = (*info).si_code == libc::BUS_ADRERR;
        if !is_truncated || libc::mmap(page, page_size() as usize, libc::PROT_READ, FLAGS, -1, 0) == libc::MAP_FAILED {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
