//! The registers that an unwinder follows. Return addresses lose their signatures as they are read.

use std::mem::offset_of;

pub use framehop::aarch64::{
    CacheAarch64 as UnwindCache, UnwindRegsAarch64 as UnwindRegisters, UnwinderAarch64 as UnwindTables,
};

use super::decode::words;
use super::registers::Registers;

pub const HAS_LINK_REGISTER: bool = true;

/// `mov x8, SYS_rt_sigreturn; svc #0`.
pub const SIGNAL_RETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];

pub fn interrupted(
    returning: &UnwindRegisters,
    mut word: impl FnMut(u64) -> Option<u64>,
) -> Option<(u64, UnwindRegisters)> {
    let first = size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext.regs);
    // The stack pointer and the PC follow x30.
    let [frame, link, stack, pc] = [29, 30, 31, 32].map(|it| word(returning.sp().wrapping_add(first as u64 + 8 * it)));
    Some((pc?, UnwindRegisters::new_with_ptr_auth_mask(returning.lr_mask(), link?, stack?, frame?)))
}

pub fn pointers_of(registers: &UnwindRegisters) -> (u64, u64) {
    (registers.sp(), registers.fp())
}

pub fn link_register(registers: &UnwindRegisters) -> Option<u64> {
    Some(registers.lr())
}

pub fn callers_registers(own: &UnwindRegisters, saved_pc: u64, stack: u64, frame: u64) -> (u64, UnwindRegisters) {
    let registers = UnwindRegisters::new_with_ptr_auth_mask(own.lr_mask(), saved_pc, stack, frame);
    (registers.lr(), registers)
}

/// Up to version 13, gcc ends both ways with `add sp, sp, x4`, and sets x4 to zero on the ordinary one. Later it tests x4.
pub fn normal_exits(code: &[u8], start: u64) -> Vec<u64> {
    const CLEAR_X4: u32 = 0xd280_0004;
    words(code, start).filter(|&(_, word)| word == CLEAR_X4).map(|(at, _)| at).collect()
}

impl Registers {
    pub fn for_unwinding(&self) -> UnwindRegisters {
        UnwindRegisters::new_with_ptr_auth_mask(self.address_mask(), self.raw.regs[30], self.raw.sp, self.raw.regs[29])
    }
}
