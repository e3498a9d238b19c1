//! The CPU that this process runs on, as the registry and the JIT layer need it. The detector has an `arch` of its own
//! for the programs that it watches.
//!
//! Each CPU is a file that offers the same names.

#![allow(dead_code, reason = "each feature uses a part")]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod cpu;

use gimli::{EhFrame, EndianSlice, LittleEndian};

pub use self::cpu::*;

/// Every page is a multiple of this, so memory is readable or not in whole blocks of this size.
pub const SMALLEST_PAGE: u64 = 4096;

/// The size and the alignment of the stub of a lazy or a replaceable function.
pub const STUB_SIZE: usize = 32;

pub const THUNK_SIZE: usize = 24;

/// The kernel chooses it, from 4 to 64 KiB. A signal handler may ask.
#[expect(unsafe_code, reason = "asks the C library")]
pub fn page_size() -> u64 {
    // SAFETY: it only reads what the kernel has given the process.
    unsafe { libc::getauxval(libc::AT_PAGESZ) }
}

/// So many bytes of breakpoints.
pub fn traps(size: usize) -> Vec<u8> {
    BREAKPOINT.iter().copied().cycle().take(size).collect()
}

/// An `.eh_frame` that may have this CPU's own instructions.
pub fn eh_frame(bytes: &[u8]) -> EhFrame<EndianSlice<'_, LittleEndian>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(DWARF_VENDOR);
    section
}
