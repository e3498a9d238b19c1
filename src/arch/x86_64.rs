//! x86-64.

use std::io;
use std::ops::Range;

use object::elf;

use super::THUNK_SIZE;

/// What messages call it.
pub const NAME: &str = "x86-64";

/// The `e_machine` of its ELF files, and the `object` crate's name for that.
pub const MACHINE: elf::Machine = elf::EM_X86_64;
pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;

/// LLVM's target triple, and its name for the oldest CPU of that target.
pub const TRIPLE: &str = "x86_64-unknown-linux-gnu";
pub const GENERIC_CPU: &str = "x86-64";

pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// The instruction that a debugger writes for a breakpoint: `int3`.
pub const BREAKPOINT: &[u8] = &[0xcc];

/// JITLink calls past its PLT wherever the callee is this near. It leaves room for the object's own size.
pub const PLT_BYPASS_REACH: u64 = 1 << 30;

/// The relocations whose targets must be within 2 GiB, since no stub or table can stand in between.
pub const NEARBY: &[elf::RelocationType] = &[elf::R_X86_64_PC32];

/// The relocation of a whole address.
pub const POINTER: elf::RelocationType = elf::R_X86_64_64;

/// How many bytes before a relocation's offset a linker may rewrite, and how many from there on.
pub fn relocation_extent(kind: elf::RelocationType) -> (u64, u64) {
    use elf::*;
    match kind {
        R_X86_64_NONE => (0, 0),
        R_X86_64_8 | R_X86_64_PC8 => (0, 1),
        R_X86_64_16 | R_X86_64_PC16 => (0, 2),
        R_X86_64_64 | R_X86_64_PC64 | R_X86_64_GOT64 | R_X86_64_GOTOFF64 | R_X86_64_GOTPC64 | R_X86_64_GOTPCREL64
        | R_X86_64_PLTOFF64 | R_X86_64_SIZE64 => (0, 8),
        R_X86_64_GOTPCRELX => (2, 4),
        R_X86_64_REX_GOTPCRELX => (3, 4),
        _ => (0, 4),
    }
}

/// The relocation to use in place of one that JITLink would relax wrongly, given the code before it.
///
/// JITLink turns a call or a jump through the GOT into a direct one if the target is below 4 GiB, and then writes that
/// address where the instruction needs an offset. It relaxes a load correctly.
pub fn unrelaxed(kind: elf::RelocationType, before: &[u8]) -> Option<elf::RelocationType> {
    const MOV: u8 = 0x8b;
    let is_relaxable = [elf::R_X86_64_GOTPCRELX, elf::R_X86_64_REX_GOTPCRELX].contains(&kind);
    (is_relaxable && !matches!(before, [.., MOV, _])).then_some(elf::R_X86_64_GOTPCREL)
}

/// Applies a relocation of one of the kinds that DWARF has. `place` is at address `at`, and is to refer to `target`.
pub fn relocate(kind: elf::RelocationType, place: &mut [u8], at: u64, target: u64) -> Option<()> {
    let (value, size) = match kind {
        elf::R_X86_64_64 => (target, 8),
        elf::R_X86_64_32 | elf::R_X86_64_32S => (target, 4),
        elf::R_X86_64_PC64 => (target.wrapping_sub(at), 8),
        elf::R_X86_64_PC32 => (target.wrapping_sub(at), 4),
        _ => return None,
    };
    place.get_mut(..size).map(|place| place.copy_from_slice(&value.to_le_bytes()[..size]))
}

/// Code that jumps to `target`, with the address `distance` bytes before its own as the fourth argument.
pub fn thunk(distance: usize, target: u64) -> Vec<u8> {
    const LEA_SIZE: i32 = 7;
    let (load_fourth_argument, offset) = ([0x48, 0x8d, 0x0d], -LEA_SIZE - distance as i32); // lea rcx, [rip + offset]
    let (load_rax, jump_to_rax) = ([0x48, 0xb8], [0xff, 0xe0]);
    let mut code =
        [&load_fourth_argument[..], &offset.to_le_bytes(), &load_rax, &target.to_le_bytes(), &jump_to_rax].concat();
    code.extend(super::traps(THUNK_SIZE - code.len()));
    code
}

/// Lets every thread run code that has just been written. This CPU's instruction caches see each store by themselves.
///
/// # Safety
///
/// The code must be readable.
#[expect(unsafe_code, reason = "another CPU's does need that")]
pub unsafe fn synchronise_code(_: &[Range<u64>]) -> io::Result<()> {
    Ok(())
}
