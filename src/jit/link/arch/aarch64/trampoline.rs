//! The code between a call and a function that may not exist yet.

#![expect(unsafe_code, reason = "is written in assembly")]

use std::arch::{is_aarch64_feature_detected, naked_asm};
use std::mem::offset_of;
use std::ops::Range;

use gimli::AArch64;

use crate::arch::{JUMP_TO_X16, STUB_SIZE, assemble, load_literal, traps};
use crate::describe::frame_rules::record;
use crate::jit::link::slot::{Slot, resolve};

/// Where in a stub the way to its resolver begins.
pub const RESOLVING_OFFSET: u64 = 8;

/// The code of a stub whose [`Slot`] lies `distance` bytes after it.
///
/// It changes only x16 and x17, which every calling convention leaves to the linker's veneers.
pub fn stub(distance: usize) -> [u8; STUB_SIZE] {
    let load = |index: usize, register, field| load_literal(register, distance + field - 4 * index);
    let mut code = assemble(&[
        load(0, 16, offset_of!(Slot, target)),
        JUMP_TO_X16,
        load(2, 17, offset_of!(Slot, itself)),
        load(3, 16, offset_of!(Slot, trampoline)),
        JUMP_TO_X16,
    ]);
    code.extend(traps(STUB_SIZE - code.len()));
    code.try_into().expect("it has just been filled up")
}

/// An `.eh_frame` for the stubs in `code`. They leave the stack and the link register alone.
pub fn frame_rules(code: &Range<u64>) -> Vec<u8> {
    // Its id, version 1, no augmentation, and factors of 4 and -8.
    let start = [0, 0, 0, 0, 1, 0, 4, 0x78, AArch64::X30.0 as u8];
    let cie = record(&[&start, &[gimli::DW_CFA_def_cfa.0, AArch64::SP.0 as u8, 0]]);
    let back = (cie.len() as u32 + 4).to_le_bytes();
    let fde = record(&[&back, &code.start.to_le_bytes(), &(code.end - code.start).to_le_bytes()]);
    [cie, fde].concat()
}

/// The code that finds a slot's address in x17, asks its resolver, and jumps on with every other register intact.
pub fn address() -> u64 {
    (if is_aarch64_feature_detected!("sve") { with_sve as *const () } else { with_neon as *const () }) as u64
}

/// Repeats the instructions for each `\n` up to 15, or up to 31.
macro_rules! for_each {
    (16, $code:literal) => {
        concat!(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n", $code, "\n.endr\n")
    };
    (32, $code:literal) => {
        concat!(for_each!(16, $code), ".irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n", $code, "\n.endr\n")
    };
}

macro_rules! trampoline {
    ($name:ident, $save:expr, $restore:expr) => {
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "bti c",
                "stp x29, x30, [sp, #-176]!",
                ".cfi_def_cfa_offset 176",
                ".cfi_offset x29, -176",
                ".cfi_offset x30, -168",
                "mov x29, sp",
                ".cfi_def_cfa_register x29",
                for_each!(16, r"str x\n, [x29, #16 + 8 * \n]"),
                "mrs x0, fpcr; mrs x1, fpsr; stp x0, x1, [x29, #144]; str x18, [x29, #160]",
                // LLVM and Rust assume rounding to nearest and no traps, whatever the caller has set.
                "msr fpcr, xzr",
                $save,
                "mov x0, x17",
                "bl {resolve}",
                "mov x16, x0",
                $restore,
                "ldp x0, x1, [x29, #144]; msr fpcr, x0; msr fpsr, x1; ldr x18, [x29, #160]",
                for_each!(16, r"ldr x\n, [x29, #16 + 8 * \n]"),
                "mov sp, x29",
                "ldp x29, x30, [sp], #176",
                ".cfi_def_cfa sp, 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "br x16",
                ".cfi_endproc",
                resolve = sym resolve,
            )
        }
    };
}

trampoline!(
    with_neon,
    concat!("sub sp, sp, #512\n", for_each!(32, r"str q\n, [sp, #16 * \n]")),
    for_each!(32, r"ldr q\n, [sp, #16 * \n]")
);

// The sixteen predicates take the room of two vectors.
trampoline!(
    with_sve,
    concat!(
        ".arch_extension sve\n addvl sp, sp, #-32\n addvl sp, sp, #-2\n",
        for_each!(16, r"str p\n, [sp, #\n, mul vl]"),
        for_each!(32, r"str z\n, [sp, #2 + \n, mul vl]")
    ),
    concat!(for_each!(16, r"ldr p\n, [sp, #\n, mul vl]"), for_each!(32, r"ldr z\n, [sp, #2 + \n, mul vl]"))
);
