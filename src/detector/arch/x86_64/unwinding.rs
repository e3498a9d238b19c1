//! The registers that an unwinder follows.

use std::mem::offset_of;

use framehop::x86_64::UnwindRegsX86_64;
pub use framehop::x86_64::{
    CacheX86_64 as UnwindCache, UnwindRegsX86_64 as UnwindRegisters, UnwinderX86_64 as UnwindTables,
};

use super::registers::Registers;

/// Whether a call leaves its return address in a register, and not on the stack.
pub const HAS_LINK_REGISTER: bool = false;

/// The code that a signal's handler returns to: `mov rax, SYS_rt_sigreturn; syscall`.
pub const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The PC and the registers of the code that a signal has interrupted. `returning` are those at [`SIGNAL_RETURN`].
pub fn interrupted(
    returning: &UnwindRegsX86_64,
    mut word: impl FnMut(u64) -> Option<u64>,
) -> Option<(u64, UnwindRegsX86_64)> {
    let saved = returning.sp().wrapping_add(offset_of!(libc::ucontext_t, uc_mcontext) as u64);
    let [pc, sp, bp] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|it| word(saved.wrapping_add(8 * it as u64)));
    Some((pc?, UnwindRegsX86_64::new(pc?, sp?, bp?)))
}

/// A frame's stack pointer and frame pointer.
pub fn pointers_of(registers: &UnwindRegsX86_64) -> (u64, u64) {
    (registers.sp(), registers.bp())
}

pub fn link_register(_: &UnwindRegsX86_64) -> Option<u64> {
    None
}

/// The address and the registers of the caller of a frame, given what that has saved.
pub fn callers_registers(_: &UnwindRegsX86_64, saved_pc: u64, stack: u64, frame: u64) -> (u64, UnwindRegsX86_64) {
    (saved_pc, UnwindRegsX86_64::new(saved_pc, stack, frame))
}

/// In a function that may also leave by `__builtin_eh_return`, and whose two ways out share a `ret`, the places that only
/// the ordinary way passes. Here each way has a `ret` of its own.
pub fn normal_exits(_: &[u8], _: u64) -> Vec<u64> {
    Vec::new()
}

impl Registers {
    pub fn for_unwinding(&self) -> UnwindRegsX86_64 {
        UnwindRegsX86_64::new(self.0.rip, self.0.rsp, self.0.rbp)
    }
}
