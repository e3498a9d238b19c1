//! A thread's hardware watchpoints.

use std::mem::offset_of;
use std::ptr;

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::registers::Registers;
use crate::detector::arch::terms::{ReadWord, Watch};
use crate::detector::trace::Address;

/// x86 has four address registers.
pub const WATCHPOINT_SLOTS: usize = 4;
const STATUS: usize = 6;
const CONTROL: usize = 7;

/// What stops one thread. A new thread starts with nothing, whatever its DR7 reads back as.
#[derive(Default)]
pub struct DebugRegisters(Vec<Watch>);

fn register(index: usize) -> ptrace::AddressType {
    ptr::without_provenance_mut(offset_of!(libc::user, u_debugreg) + 8 * index)
}

impl DebugRegisters {
    /// There are no more `watches` than [`WATCHPOINT_SLOTS`]. The thread must be stopped.
    pub fn set(&mut self, tid: Pid, watches: Vec<Watch>) -> nix::Result<()> {
        const EIGHT_BYTE_STORES: i64 = 0b1001;
        const EXECUTION: i64 = 0;
        if watches == self.0 {
            return Ok(());
        }
        ptrace::write_user(tid, register(CONTROL), 0)?;
        self.0.clear();
        let mut control = 0;
        for (slot, &watch) in watches.iter().enumerate() {
            let (at, condition) = match watch {
                Watch::Store(word) => (word, EIGHT_BYTE_STORES),
                Watch::Run(instruction) => (instruction, EXECUTION),
            };
            ptrace::write_user(tid, register(slot), at.0.cast_signed())?;
            control |= 1 << (2 * slot) | condition << (16 + 4 * slot);
        }
        ptrace::write_user(tid, register(CONTROL), control)?;
        self.0 = watches;
        Ok(())
    }

    /// Leaves nothing for a later tracer to read back, not even what the thread has inherited.
    pub fn wipe(&mut self, tid: Pid) {
        self.0.clear();
        // It fails only if the thread has been killed, or can have no watchpoints.
        let _ = [CONTROL].into_iter().chain(0..WATCHPOINT_SLOTS).try_for_each(|index| {
            let is_set = ptrace::read_user(tid, register(index))? != 0;
            if is_set { ptrace::write_user(tid, register(index), 0) } else { Ok(()) }
        });
    }

    /// What has just stopped the thread, unless that has yet to happen. `address` is its signal's.
    pub fn fired(&mut self, tid: Pid, _address: Address, _: &Registers) -> Option<Watch> {
        if let [only] = self.0[..] {
            return Some(only);
        }
        let status = ptrace::read_user(tid, register(STATUS)).ok()?;
        self.0.get(status.trailing_zeros() as usize).copied()
    }

    /// Keeps a thread from stopping again for the same instruction, and says whether it must now be stepped.
    ///
    /// Here a store traps once it is done, and the kernel gets a thread past the rest.
    pub fn make_way(&mut self, _: Pid, _: &Registers, _: ReadWord<'_>) -> bool {
        false
    }

    /// Undoes that, at the first stop after the thread was told to step.
    pub fn restore(&mut self, _: Pid) {}

    /// Says whether a step that has ended was for a watchpoint, and which store it has made.
    pub fn stepped(&mut self) -> Option<Option<Watch>> {
        None
    }
}
