//! All that the runner knows of a CPU. Each CPU is a file that offers the same names.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod cpu;

pub use self::cpu::{LLVM_NAMES, start_main};
pub use crate::arch::NAME;

/// Runs `unwind` in a signal's handler. If the signal came from a jump to `fault`, where there is no code, an unwinder
/// would stop there or crash. It is then shown the caller, and `unwind` is told so.
///
/// # Safety
///
/// `context` is what the handler was given, and the interrupted thread's stack pointer is valid.
#[expect(unsafe_code, reason = "reads the interrupted thread's stack")]
pub unsafe fn past_a_wild_call(context: &mut libc::ucontext_t, fault: Option<u64>, unwind: impl FnOnce(bool)) {
    let saved = context.uc_mcontext;
    // SAFETY: the caller guarantees that the stack can be read.
    let is_wild = fault.is_some_and(|fault| unsafe { cpu::undo_call_to(fault, &mut context.uc_mcontext) });
    // The unwinder reads the context in memory, which the compiler cannot know.
    std::hint::black_box(&mut *context);
    unwind(is_wild);
    context.uc_mcontext = saved;
}
