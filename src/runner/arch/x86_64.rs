//! How `jitsan run` enters a program, and finds its stack after a crash.

#![expect(unsafe_code, reason = "an outermost frame can only be written in assembly")]

use std::ffi::c_int;

use crate::jit::arguments::Strings;

/// What LLVM's tools take for this CPU in `--march`.
pub const LLVM_NAMES: [&str; 3] = ["x86-64", "x86_64", "amd64"];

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

/// Runs `unwind` in a signal's handler. If the signal came from a jump to `fault`, where there is no code, an unwinder
/// would stop there or crash. It is then shown the caller, and `unwind` is told so.
///
/// # Safety
///
/// `context` is what the handler was given, and the interrupted thread's stack pointer is valid.
pub unsafe fn past_a_wild_call(context: &mut libc::ucontext_t, fault: Option<u64>, unwind: impl FnOnce(bool)) {
    let (pc, sp, saved) = (libc::REG_RIP as usize, libc::REG_RSP as usize, context.uc_mcontext.gregs);
    let is_wild = fault == Some(saved[pc].cast_unsigned());
    if is_wild {
        // SAFETY: the caller guarantees that the stack can be read, and the call has left its return address on top.
        let back = unsafe { std::ptr::with_exposed_provenance::<i64>(saved[sp] as usize).read_unaligned() };
        (context.uc_mcontext.gregs[pc], context.uc_mcontext.gregs[sp]) = (back - 1, saved[sp] + 8);
    }
    // The unwinder reads the context in memory, which the compiler cannot know.
    std::hint::black_box(&mut *context);
    unwind(is_wild);
    context.uc_mcontext.gregs = saved;
}
