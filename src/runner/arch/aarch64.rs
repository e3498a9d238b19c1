//! The same as `x86_64.rs`, which explains each name.

#![expect(unsafe_code, reason = "an outermost frame can only be written in assembly")]

use std::ffi::c_int;

use crate::jit::arguments::{Main, Strings};

pub const LLVM_NAMES: &[&str] = &["aarch64", "arm64"];

/// # Safety
///
/// `main` must be safe to call with the other arguments.
#[unsafe(naked)]
pub unsafe extern "C" fn start_main(count: c_int, arguments: Strings, environment: Strings, main: Main) -> c_int {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined x30",
        "str x30, [sp, #-16]!",
        "blr x3",
        "ldr x30, [sp], #16",
        "ret",
        ".cfi_endproc"
    )
}

/// # Safety
///
/// There is nothing to promise here, since the return address is in a register.
pub unsafe fn undo_call_to(callee: u64, registers: &mut libc::mcontext_t) -> bool {
    let is_there = registers.pc == callee;
    if is_there {
        registers.pc = registers.regs[30].wrapping_sub(4);
    }
    is_there
}
