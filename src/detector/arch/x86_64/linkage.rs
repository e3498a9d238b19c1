//! How code refers to symbols.

use memchr::memmem;
use object::elf::{self, RelocationType};

/// The system's dynamic linker.
pub const DYNAMIC_LINKER: &str = "/lib64/ld-linux-x86-64.so.2";

/// The dynamic relocations that store a symbol's address, that bind a call to it, and that copy its data.
pub const ADDRESS_RELOCATIONS: &[RelocationType] = &[elf::R_X86_64_GLOB_DAT, elf::R_X86_64_64];
pub const CALL_RELOCATIONS: &[RelocationType] = &[elf::R_X86_64_JUMP_SLOT];
pub const COPY_RELOCATIONS: &[RelocationType] = &[elf::R_X86_64_COPY];

/// False only if no bytes of `code`, which is loaded at `start`, could be a way to `address`. Nothing is disassembled.
pub fn code_may_lead_to(code: &[u8], start: u64, address: u64) -> bool {
    const SHORT_JUMP: u8 = 0xeb;
    let lands = |end: usize, step: i64| start.wrapping_add_signed(end as i64 + step) == address;
    let is_relative = |(at, &[before, a, b, c, d]): (usize, &[u8; 5])| {
        // A call, a jump, a conditional jump, or an operand that is relative to the instruction pointer.
        let takes_four = matches!(before, 0xe8 | 0xe9 | 0x80..=0x8f) || before & 0xc7 == 0x05;
        let step = i32::from_le_bytes([a, b, c, d]);
        // Padding ends in four zeros.
        (takes_four && step != 0 && lands(at + 5, step.into()))
            || (before == SHORT_JUMP && lands(at + 2, a.cast_signed().into()))
    };
    code.array_windows().enumerate().any(is_relative) || memmem::find(code, &address.to_le_bytes()[..4]).is_some()
}
