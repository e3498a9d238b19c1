//! The code between a call and a function that may not exist yet.

#![expect(unsafe_code, reason = "is written in assembly")]

use std::arch::{is_x86_feature_detected, naked_asm};
use std::mem::offset_of;
use std::ops::Range;

use gimli::X86_64;

use crate::arch::{BREAKPOINT, STUB_SIZE};
use crate::describe::frame_rules::record;
use crate::jit::link::slot::{Slot, resolve};

/// Each instruction of a stub is an opcode of two bytes and a 32-bit offset from its end.
const INSTRUCTION_SIZE: usize = 6;

/// Where in a stub the way to its resolver begins.
pub const RESOLVING_OFFSET: u64 = INSTRUCTION_SIZE as u64;

/// The code of a stub whose [`Slot`] lies `distance` bytes after it.
///
/// It changes no register. Each one carries an argument, or must be preserved, under some calling convention.
pub fn stub(distance: usize) -> [u8; STUB_SIZE] {
    const JUMP: [u8; 2] = [0xff, 0x25];
    const PUSH: [u8; 2] = [0xff, 0x35];
    let instructions =
        [(JUMP, offset_of!(Slot, target)), (PUSH, offset_of!(Slot, itself)), (JUMP, offset_of!(Slot, trampoline))];
    let mut code = [BREAKPOINT[0]; STUB_SIZE];
    for (index, (opcode, field)) in instructions.into_iter().enumerate() {
        let start = index * INSTRUCTION_SIZE;
        let offset = (distance + field - start - INSTRUCTION_SIZE) as u32;
        code[start..][..INSTRUCTION_SIZE].copy_from_slice(&[&opcode[..], &offset.to_le_bytes()].concat());
    }
    code
}

/// An `.eh_frame` for the stubs in `code`, which starts at a multiple of their size.
pub fn frame_rules(code: &Range<u64>) -> Vec<u8> {
    use gimli::constants::*;
    const WORD_SHIFT: u8 = 3;
    let (stack, pc) = (X86_64::RSP.0 as u8, X86_64::RA.0 as u8);
    // Its id, version 1, no augmentation, and factors of 1 and -8. The return address is just below the CFA.
    let cie = record(&[&[0, 0, 0, 0, 1, 0, 1, 0x78, pc], &[DW_CFA_def_cfa.0, stack, 8, DW_CFA_offset.0 | pc, 1]]);
    // The CFA is rsp + 8, and a word more once a stub has pushed its slot's address.
    let literal = |number: usize| DW_OP_lit0.0 + number as u8;
    let has_pushed =
        [DW_OP_breg0.0 + pc, 0, literal(STUB_SIZE - 1), DW_OP_and.0, literal(2 * INSTRUCTION_SIZE), DW_OP_ge.0];
    let sum = [literal(WORD_SHIFT.into()), DW_OP_shl.0, DW_OP_breg0.0 + stack, 8, DW_OP_plus.0];
    let fde = record(&[
        &(cie.len() as u32 + 4).to_le_bytes(),
        &code.start.to_le_bytes(),
        &(code.end - code.start).to_le_bytes(),
        &[DW_CFA_def_cfa_expression.0, (has_pushed.len() + sum.len()) as u8],
        &has_pushed,
        &sum,
    ]);
    [cie, fde].concat()
}

/// The code that finds a slot's address on top of the stack, asks its resolver, and jumps on with every register intact.
pub fn address() -> u64 {
    (if is_x86_feature_detected!("xsave") { with_xsave as *const () } else { with_fxsave as *const () }) as u64
}

/// The x87, SSE, AVX, AVX-512 and APX registers, as `xsave` numbers them, and the most that they take with its header.
const COMPONENTS: u32 = 1 << 19 | 0b1110_0111;
const AREA_SIZE: usize = 2688;

/// Rounding to nearest with every exception masked, which LLVM and Rust assume whatever the caller has set.
const DEFAULT_MXCSR: u32 = 0x1f80;

macro_rules! trampoline {
    ($name:ident, $save:literal, $restore:literal) => {
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".cfi_def_cfa_offset 16",
                "push rbp",
                ".cfi_def_cfa_offset 24",
                ".cfi_offset rbp, -24",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9; push r10; push r11",
                "sub rsp, {size}",
                "and rsp, -64",
                // `xrstor` faults on a header with stray bits, and `xsave` writes only a part of it.
                "lea rdi, [rsp + 512]; mov ecx, 8; xor eax, eax; rep stosq",
                "mov eax, {components}; xor edx, edx",
                concat!($save, " [rsp]"),
                "fninit; push {mxcsr}; ldmxcsr [rsp]; pop rax",
                "mov rdi, [rbp + 8]",
                "call {resolve}",
                "mov [rbp + 8], rax",
                "mov eax, {components}; xor edx, edx",
                concat!($restore, " [rsp]"),
                "lea rsp, [rbp - 72]",
                "pop r11; pop r10; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax",
                "pop rbp",
                ".cfi_def_cfa rsp, 16",
                ".cfi_restore rbp",
                // The target is left in the red zone, which no signal overwrites.
                "add rsp, 8",
                ".cfi_def_cfa_offset 8",
                "jmp [rsp - 8]",
                ".cfi_endproc",
                mxcsr = const DEFAULT_MXCSR,
                size = const AREA_SIZE,
                components = const COMPONENTS,
                resolve = sym resolve,
            )
        }
    };
}

trampoline!(with_xsave, "xsave64", "xrstor64");
trampoline!(with_fxsave, "fxsave64", "fxrstor64");
