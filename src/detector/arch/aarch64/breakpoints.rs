//! The breakpoint instruction, and getting a thread past what it replaces.

use std::ffi::c_int;

use super::decode::{self, RET, decode, fetch, flow_of, relative_target, words};
use super::emulation::Emulated;
use super::registers::Registers;
use super::system_calls::SYSTEM_CALL;
use crate::arch::BREAKPOINT;
use crate::detector::arch::terms::{Flow, ReadWord};
use crate::detector::trace::Address;

pub const NOP: &[u8] = &decode::NOP.to_le_bytes();

pub const BREAKPOINT_SIGNAL_CODE: c_int = libc::TRAP_BRKPT;

/// A twin is looked for among so many of the instructions that follow.
const TWIN_SEARCH_LIMIT: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Displaced {
    code: [u8; 4],
    pub(in crate::detector::arch) emulated: Option<Emulated>,
    /// The same instruction later in the file, if it does the same there. Only the CPU can sign a return address, and
    /// only its own `ret` keeps a guarded control stack in step.
    twin: Option<Address>,
}

impl Displaced {
    pub fn new(at: Address, following: &[u8]) -> Option<Self> {
        let code = *following.first_chunk().filter(|&code| code != BREAKPOINT)?;
        let word = u32::from_le_bytes(code);
        let goes_on = |it| matches!(flow_of(&it, at.0, |_| None), Flow::Next) && relative_target(&it, at.0).is_none();
        let is_movable = word == RET || (code != SYSTEM_CALL && decode(word).is_some_and(goes_on));
        let mut later = words(following, at.0).skip(1).take(if is_movable { TWIN_SEARCH_LIMIT } else { 0 });
        let twin = later.find(|&(_, other)| other == word).map(|(at, _)| Address(at));
        Some(Self { code, emulated: Emulated::new(at, word), twin })
    }

    pub fn expected(&self) -> &[u8] {
        &self.code
    }

    pub fn overwritten(&self) -> &[u8] {
        &self.code
    }

    pub fn needs_no_step(&self) -> bool {
        self.emulated.is_some() || self.twin.is_some() || self.is_return()
    }

    pub fn twin(&self) -> Option<Address> {
        self.twin.filter(|_| !self.is_return())
    }

    pub(in crate::detector::arch) fn other_return(&self) -> Option<Address> {
        self.twin
    }

    pub(in crate::detector::arch) fn is_return(&self) -> bool {
        self.code == RET.to_le_bytes()
    }
}

impl Registers {
    /// The PC is still there.
    pub fn rewind_to_breakpoint(&mut self) {}

    pub fn past_breakpoint(mut self) -> Option<Self> {
        self.set_pc(self.pc().offset(BREAKPOINT.len() as u64));
        Some(self)
    }

    pub fn finish_return(&mut self, word: ReadWord<'_>) -> Option<()> {
        if fetch(self.pc(), word)? == RET {
            self.return_to(self.return_address(word)?);
        }
        Some(())
    }
}
