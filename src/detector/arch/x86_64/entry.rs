//! How `jitsan run` enters a program.

#![expect(unsafe_code, reason = "an outermost frame can only be written in assembly")]

use std::ffi::{c_char, c_int};

/// What LLVM's tools take for this CPU in `--march`.
pub const LLVM_NAMES: [&str; 3] = ["x86-64", "x86_64", "amd64"];

pub type Strings = *mut *mut c_char;
pub type Main = unsafe extern "C" fn(c_int, Strings, Strings) -> c_int;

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
