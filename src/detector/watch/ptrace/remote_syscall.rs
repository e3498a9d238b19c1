//! Has a stopped thread make a system call for us, and then go on as if it had not.
//!
//! We wait for the call, so it must be one that does not block. The thread is left at the stop after it.

use std::ffi::c_long;

use nix::unistd::Pid;

use super::sys::{self, Resume, Stop};
use crate::detector::arch::Registers;
use crate::detector::arch::{FORGETS_SYSTEM_CALLS, SMALLEST_PAGE};
use crate::detector::trace::Address;

#[derive(Clone, Copy)]
pub struct RemoteSyscall {
    tid: Pid,
    instruction: Address,
}

impl RemoteSyscall {
    /// `instruction` is the address of any system call instruction in the program. The thread is not stopped inside a
    /// call, though it may be on its way out of one.
    pub fn new(tid: Pid, instruction: Address) -> Self {
        Self { tid, instruction }
    }

    pub fn stack_pointer(self) -> Option<Address> {
        Registers::of_thread(self.tid).map(|registers| registers.sp())
    }

    /// The call's result, unless it has failed.
    pub fn call(self, number: c_long, arguments: [u64; 6]) -> Option<u64> {
        let tid = self.tid;
        let (saved, mask) = (Registers::of_thread(tid)?, sys::signal_mask(tid)?);
        // A handler would find the thread in the wrong place.
        sys::set_signal_mask(tid, u64::MAX);
        let make = |number, arguments| {
            saved.for_system_call(self.instruction, number, arguments).give_to(tid);
            pass_system_call_stops(tid, 2).and_then(|()| Registers::of_thread(tid)).map(|it| it.result())
        };
        let result = make(number, arguments);
        // The kernel's copy of the first argument of the thread's own call can be put back only by making a call.
        if FORGETS_SYSTEM_CALLS && result.is_some() && saved.system_call().is_some() {
            make(libc::SYS_getpid, saved.system_call_arguments());
        }
        saved.give_to(tid);
        sys::set_signal_mask(tid, mask);
        // The kernel restarts an interrupted call only on the way out of a stop for a signal or an interruption.
        if saved.system_call().is_some() && is_error(saved.result()) {
            sys::interrupt(tid);
        }
        result.filter(|&result| !is_error(result))
    }

    /// Has the thread make a call from which it does not return, once it is resumed.
    pub fn start(self, number: c_long, arguments: [u64; 6]) {
        if let Some(registers) = Registers::of_thread(self.tid) {
            registers.for_system_call(self.instruction, number, arguments).give_to(self.tid);
        }
    }
}

/// An error is a small negative number.
fn is_error(result: u64) -> bool {
    result > SMALLEST_PAGE.wrapping_neg()
}

/// Takes a thread that has stopped inside a call, as it does for `exec`, to the end of that call.
pub fn finish_own_call(tid: Pid) {
    pass_system_call_stops(tid, 1);
}

/// It fails if the thread is killed, or faults.
fn pass_system_call_stops(tid: Pid, mut count: u32) -> Option<()> {
    let (mut signal, mut has_missed_a_stop) = (0, false);
    while count > 0 {
        sys::resume(tid, Resume::ToSystemCall, std::mem::take(&mut signal));
        sys::await_stop(tid)?;
        match sys::take(tid).ok()?? {
            Stop::SystemCall => count -= 1,
            Stop::Signal(libc::SIGSTOP) => signal = libc::SIGSTOP,
            Stop::Paused | Stop::Suspended => has_missed_a_stop = true,
            _ => return None,
        }
    }
    if has_missed_a_stop {
        // The thread reports again, as suspended if its process is by then.
        sys::interrupt(tid);
    }
    Some(())
}
