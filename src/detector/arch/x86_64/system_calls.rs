//! The system call that a stopped thread is in.

use std::ffi::c_long;

use super::registers::Registers;
use crate::detector::trace::Address;

/// The instruction that makes a system call.
pub const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];

/// Whether a thread that stops for a signal no longer says which call it was in, so that this has to be inferred.
pub const FORGETS_SYSTEM_CALLS: bool = false;

/// The system calls that make a thread or a process.
pub const SPAWNING_CALLS: &[c_long] = &[libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork, libc::SYS_vfork];

/// The system calls that fork without copying memory, which not every CPU has.
pub const VFORK_CALLS: &[c_long] = &[libc::SYS_vfork];

/// These exist in two forms, of which a newer CPU has only the second.
pub const POLL_CALLS: &[c_long] = &[libc::SYS_poll, libc::SYS_ppoll];
pub const EPOLL_CALLS: &[c_long] = &[libc::SYS_epoll_wait, libc::SYS_epoll_pwait];

pub const SYS_SENDFILE: c_long = libc::SYS_sendfile;

impl Registers {
    /// Whether a thread that has stopped at a system call is entering it. The result is `ENOSYS` on the way in.
    pub fn is_entering_call(&self) -> bool {
        self.result().cast_signed() == -i64::from(libc::ENOSYS)
    }

    /// The number of the system call that the thread is in, or `None` if it was stopped in its own code.
    pub fn system_call(&self) -> Option<c_long> {
        Some(self.0.orig_rax.cast_signed()).filter(|&number| number >= 0)
    }

    pub fn system_call_arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    pub fn set_system_call_arguments(&mut self, arguments: [u64; 6]) {
        let r = &mut self.0;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9] = arguments;
    }

    /// The instruction that has made the system call that the thread is in.
    pub fn system_call_instruction(&self) -> Address {
        Address(self.0.rip.wrapping_sub(SYSTEM_CALL.len() as u64))
    }

    /// The registers with which the thread makes a system call, by the [`SYSTEM_CALL`] at `instruction`.
    pub fn for_system_call(mut self, instruction: Address, number: c_long, arguments: [u64; 6]) -> Self {
        (self.0.rip, self.0.rax) = (instruction.0, number.cast_unsigned());
        self.set_system_call_arguments(arguments);
        self
    }
}
