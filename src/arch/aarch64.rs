//! AArch64. The names are explained in `x86_64.rs`.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{io, ptr};

use nix::errno::Errno;
use object::elf;

pub const NAME: &str = "AArch64";

pub const MACHINE: elf::Machine = elf::EM_AARCH64;
pub const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;

pub const TRIPLE: &str = "aarch64-unknown-linux-gnu";
pub const GENERIC_CPU: &str = "generic";

/// It has an instruction that says where the return address is signed.
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// `brk #0`.
pub const BREAKPOINT: &[u8] = &0xd420_0000_u32.to_le_bytes();

/// A branch reaches only 128 MiB, and JITLink sends each one to another object through its PLT.
pub const PLT_BYPASS_REACH: u64 = 0;

pub const NEARBY: &[elf::RelocationType] = &[elf::R_AARCH64_ADR_PREL_PG_HI21, elf::R_AARCH64_PREL32];

pub const POINTER: elf::RelocationType = elf::R_AARCH64_ABS64;

pub fn relocation_extent(kind: elf::RelocationType) -> (u64, u64) {
    match kind {
        elf::R_AARCH64_NONE => (0, 0),
        elf::R_AARCH64_ABS16 | elf::R_AARCH64_PREL16 => (0, 2),
        elf::R_AARCH64_ABS64 | elf::R_AARCH64_PREL64 => (0, 8),
        _ => (0, 4),
    }
}

/// JITLink relaxes nothing here.
pub fn unrelaxed(_: elf::RelocationType, _: &[u8]) -> Option<elf::RelocationType> {
    None
}

pub fn relocate(kind: elf::RelocationType, place: &mut [u8], at: u64, target: u64) -> Option<()> {
    let (value, size) = match kind {
        elf::R_AARCH64_ABS64 => (target, 8),
        elf::R_AARCH64_ABS32 => (target, 4),
        elf::R_AARCH64_PREL64 => (target.wrapping_sub(at), 8),
        elf::R_AARCH64_PREL32 => (target.wrapping_sub(at), 4),
        _ => return None,
    };
    place.get_mut(..size).map(|place| place.copy_from_slice(&value.to_le_bytes()[..size]))
}

/// `br x16`. A function whose branch targets are checked may be entered through x16, as it is from a PLT.
pub const JUMP_TO_X16: u32 = 0xd61f_0200;

/// `ldr xN, [pc + offset]`.
pub const fn load_literal(register: u32, offset: usize) -> u32 {
    0x5800_0000 | (offset as u32 / 4) << 5 | register
}

pub fn assemble(instructions: &[u32]) -> Vec<u8> {
    instructions.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn thunk(distance: usize, target: u64) -> Vec<u8> {
    // adr x3, -distance
    let load_fourth_argument = 0x1000_0003 | ((distance as u32 / 4).wrapping_neg() & 0x7_ffff) << 5;
    [&assemble(&[load_fourth_argument, load_literal(16, 12), JUMP_TO_X16])[..], BREAKPOINT, &target.to_le_bytes()]
        .concat()
}

/// Lets every thread run code that has just been written.
///
/// The architecture asks for two things. The writer cleans the data cache and invalidates the instruction cache, which
/// all cores heed. Then each core that is to run the code must throw away what it has fetched, which only that core
/// can do, so the kernel is asked to interrupt them. That is also a barrier for the data that the code reads.
///
/// # Safety
///
/// The code must be readable.
#[expect(unsafe_code, reason = "maintains caches")]
pub unsafe fn synchronise_code(code: &[Range<u64>]) -> io::Result<()> {
    unsafe extern "C" {
        fn __clear_cache(start: *mut c_void, end: *mut c_void);
    }

    for Range { start, end } in code {
        let [start, end] = [start, end].map(|&at| ptr::with_exposed_provenance_mut(at as usize));
        // SAFETY: the caller guarantees that the range can be read, and its contents do not change.
        unsafe { __clear_cache(start, end) };
    }
    // SAFETY: neither command touches memory.
    let membarrier = |command: c_int| Errno::result(unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) });
    let interrupt_all = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
    let outcome = interrupt_all().or_else(|_| {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE).and_then(|_| interrupt_all())
    });
    outcome.map(drop).map_err(|why| io::Error::other(format!("membarrier, which new code needs, has failed: {why}")))
}
