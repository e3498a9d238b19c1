//! Has a stopped thread make one system call for us, and then go on as if it had not.

use std::ffi::c_long;

use nix::unistd::Pid;

use super::sys;
use crate::detector::arch::{PAGE, Registers};
use crate::detector::target;
use crate::detector::trace::Address;

pub struct SystemCall {
    pub number: c_long,
    pub arguments: [u64; 6],
}

/// A thread with an errand is resumed so that it stops as it enters and leaves a system call.
pub enum Errand {
    /// The thread is still inside `exec`, whose result would replace the call's number.
    AfterExec,
    Entering(Box<Saved>),
    Running(Box<Saved>),
}

/// What the thread gets back afterwards.
pub struct Saved {
    registers: Registers,
    signal_mask: u64,
}

/// Where an errand stands after one of those stops.
pub enum Progress {
    Underway(Errand),
    /// The thread can start an errand now.
    Ready,
    /// The call has returned this, or has failed.
    Done(Option<Address>),
}

impl Errand {
    /// `instruction` is the address of any system call instruction in the program.
    pub fn start(tid: Pid, call: &SystemCall, instruction: Address) -> Option<Self> {
        let registers = target::registers(tid)?;
        // A handler would find the thread in the wrong place.
        let signal_mask = sys::replace_signal_mask(tid, u64::MAX)?;
        target::set_registers(tid, registers.for_system_call(instruction, call.number, call.arguments));
        Some(Self::Entering(Box::new(Saved { registers, signal_mask })))
    }

    pub fn advance(self, tid: Pid) -> Progress {
        match self {
            Self::AfterExec => Progress::Ready,
            Self::Entering(saved) => Progress::Underway(Self::Running(saved)),
            Self::Running(saved) => {
                let result = target::registers(tid).map(|registers| registers.result());
                target::set_registers(tid, saved.registers);
                sys::replace_signal_mask(tid, saved.signal_mask);
                // An error is a small negative number.
                Progress::Done(result.filter(|&result| result <= PAGE.wrapping_neg()).map(Address))
            }
        }
    }
}
