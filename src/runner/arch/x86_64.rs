//! How `jitsan run` enters a program, and finds its stack after a crash.

#![expect(unsafe_code, reason = "an outermost frame can only be written in assembly")]

use std::ffi::c_int;

use crate::jit::arguments::{Main, Strings};

/// What LLVM's tools take for this CPU in `--march`.
pub const LLVM_NAMES: &[&str] = &["x86_64", "x86-64", "amd64"];

/// Calls `main` from what looks like the outermost frame, as a C runtime does. An uncaught exception and
/// `pthread_exit` then do what they do in a native program, instead of running into Rust's `catch_unwind`.
///
/// # Safety
///
/// `main` must be safe to call with the other arguments.
#[unsafe(naked)]
pub unsafe extern "C" fn start_main(count: c_int, arguments: Strings, environment: Strings, main: Main) -> c_int {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "push rax",
        "call rcx",
        "pop rcx",
        "ret",
        ".cfi_endproc"
    )
}

/// Puts a thread that has just called `callee` back into that call, and says whether it had.
///
/// # Safety
///
/// Its stack must be readable.
pub unsafe fn undo_call_to(callee: u64, registers: &mut libc::mcontext_t) -> bool {
    let (pc, sp, registers) = (libc::REG_RIP as usize, libc::REG_RSP as usize, &mut registers.gregs);
    let is_there = registers[pc].cast_unsigned() == callee;
    if is_there {
        // SAFETY: the caller guarantees that the stack can be read, and the call has left its return address on top.
        let back = unsafe { std::ptr::with_exposed_provenance::<i64>(registers[sp] as usize).read_unaligned() };
        (registers[pc], registers[sp]) = (back - 1, registers[sp] + 8);
    }
    is_there
}
