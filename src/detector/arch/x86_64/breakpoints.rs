//! The breakpoint instruction, and getting a thread past what it replaces.

use std::ffi::c_int;

use super::emulation::Emulated;
use super::registers::Registers;
use crate::arch::BREAKPOINT;
use crate::detector::arch::terms::ReadWord;
use crate::detector::trace::Address;

/// It is as long as a breakpoint.
pub const NOP: &[u8] = &[0x90];

/// The `si_code` of the SIGTRAP that it raises.
pub const BREAKPOINT_SIGNAL_CODE: c_int = libc::SI_KERNEL;

const RET: u8 = 0xc3;

/// The instruction that a breakpoint replaces.
#[derive(Clone, Copy)]
pub struct Displaced {
    /// Its first bytes, of which `length` are known.
    code: [u8; 4],
    length: usize,
    pub(in crate::detector::arch) emulated: Option<Emulated>,
    /// A later `ret` in the same file. Sending a thread there needs no access to its stack, and keeps a shadow stack
    /// in step.
    other_return: Option<Address>,
}

impl Displaced {
    /// `following` is a file's code from `at` on. There is nothing to replace if it is empty or is a breakpoint.
    pub fn new(at: Address, following: &[u8]) -> Option<Self> {
        let rest = following.get(1..).filter(|_| !following.starts_with(BREAKPOINT))?;
        let (mut code, length) = ([0; 4], following.len().min(4));
        code[..length].copy_from_slice(&following[..length]);
        let other_return = memchr::memchr(RET, rest).map(|distance| at.offset(1 + distance as u64));
        Some(Self { code, length, emulated: Emulated::new(at, following), other_return })
    }

    /// The bytes that memory must hold for this to be the instruction there.
    pub fn expected(&self) -> &[u8] {
        &self.code[..self.length]
    }

    /// The bytes that the breakpoint overwrites.
    pub fn overwritten(&self) -> &[u8] {
        &self.code[..BREAKPOINT.len()]
    }

    /// Whether threads get past it without a step, during which others could pass unseen.
    pub fn needs_no_step(&self) -> bool {
        self.emulated.is_some() || self.is_return()
    }

    /// The same instruction elsewhere, where a thread can step through it while the breakpoint stays in.
    pub fn twin(&self) -> Option<Address> {
        None
    }

    /// Where a thread that stands at a return can take it instead.
    pub(in crate::detector::arch) fn other_return(&self) -> Option<Address> {
        self.other_return
    }

    /// `ret` or `rep ret`.
    pub(in crate::detector::arch) fn is_return(&self) -> bool {
        matches!(self.code, [RET, ..] | [0xf3, RET, ..])
    }
}

impl Registers {
    /// Puts the PC of a thread that has just run a breakpoint back at that breakpoint.
    pub fn rewind_to_breakpoint(&mut self) {
        self.0.rip = self.0.rip.wrapping_sub(BREAKPOINT.len() as u64);
    }

    /// Those with which a thread that has just run a breakpoint goes on behind it, unless it would anyway.
    pub fn past_breakpoint(self) -> Option<Self> {
        None
    }

    /// Takes the return that a thread is about to, if it is at one. It fails if the thread's memory cannot be read.
    ///
    /// A thread that was sent to another function's `ret` cannot be unwound from there.
    pub fn finish_return(&mut self, word: ReadWord<'_>) -> Option<()> {
        let (pc, top) = (self.0.rip, word(self.sp())?);
        if word(Address(pc & !7))?.0.to_le_bytes()[pc as usize % 8] == RET {
            self.return_to(top);
        }
        Some(())
    }
}
