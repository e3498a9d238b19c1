//! A thread's hardware watchpoints.

use std::mem::offset_of;
use std::ptr;

use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::detector::trace::Address;

/// x86 has four address registers.
pub const WATCHPOINT_SLOTS: usize = 4;
const STATUS: usize = 6;
const CONTROL: usize = 7;

/// The words whose stores stop one thread. A new thread starts with none, whatever its DR7 reads back as.
#[derive(Default)]
pub struct DebugRegisters(Vec<Address>);

fn register(index: usize) -> ptrace::AddressType {
    ptr::without_provenance_mut(offset_of!(libc::user, u_debugreg) + 8 * index)
}

impl DebugRegisters {
    /// Watches `words`, which are aligned and no more than [`WATCHPOINT_SLOTS`]. The thread must be stopped.
    pub fn set(&mut self, tid: Pid, words: Vec<Address>) -> nix::Result<()> {
        if words == self.0 {
            return Ok(());
        }
        ptrace::write_user(tid, register(CONTROL), 0)?;
        self.0.clear();
        let mut control = 0;
        for (slot, word) in words.iter().enumerate() {
            const EIGHT_BYTE_STORES: i64 = 0b1001;
            ptrace::write_user(tid, register(slot), word.0.cast_signed())?;
            control |= 1 << (2 * slot) | EIGHT_BYTE_STORES << (16 + 4 * slot);
        }
        ptrace::write_user(tid, register(CONTROL), control)?;
        self.0 = words;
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

    /// The word whose store has just stopped the thread.
    pub fn fired(&self, tid: Pid) -> Option<Address> {
        if let [only] = self.0[..] {
            return Some(only);
        }
        let status = ptrace::read_user(tid, register(STATUS)).ok()?;
        self.0.get(status.trailing_zeros() as usize).copied()
    }
}
