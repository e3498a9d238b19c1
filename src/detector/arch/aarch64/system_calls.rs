//! The system call that a stopped thread is in, shown as x86-64 shows it.
//!
//! Two things are in the way. The result takes the place of the first argument, of which the kernel keeps a copy that is
//! in no set of registers. And before a thread stops for a signal, the kernel forgets the call, and takes the thread back to
//! its `svc` if the call is to be made again.

#![expect(unsafe_code, reason = "asks the kernel for a call's arguments")]

use std::ffi::{c_int, c_long};
use std::ptr;

use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::decode::fetch;
use super::registers::{Registers, read_set, write_set};
use crate::detector::trace::Address;

/// `svc #0`.
const SVC: u32 = 0xd400_0001;
pub const SYSTEM_CALL: &[u8] = &SVC.to_le_bytes();

pub const FORGETS_SYSTEM_CALLS: bool = true;

pub const SPAWNING_CALLS: &[c_long] = &[libc::SYS_clone, libc::SYS_clone3];
pub const VFORK_CALLS: &[c_long] = &[];
pub const POLL_CALLS: &[c_long] = &[libc::SYS_ppoll];
pub const EPOLL_CALLS: &[c_long] = &[libc::SYS_epoll_pwait];

/// The libc crate lacks it for this CPU.
pub const SYS_SENDFILE: c_long = 71;

const NT_ARM_SYSTEM_CALL: c_int = 0x404;
const NO_CALL: c_int = -1;

/// The result that stands for "make this call again": `-ERESTARTNOHAND`.
const AGAIN: u64 = 514_u64.wrapping_neg();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The kernel knows of the call. The thread has stopped as it enters or leaves that, or for an event in it.
    InKernel,
    /// The thread stands at its `svc`.
    Rewound,
    /// It stands just behind that.
    Returned,
}

#[derive(Clone, Copy)]
pub(super) struct SystemCall {
    number: c_int,
    first_argument: u64,
    stage: Stage,
}

impl SystemCall {
    pub fn of_thread(thread: Pid, raw: &user_regs_struct) -> Option<Self> {
        let known = c_int::from_le_bytes(read_set(thread, NT_ARM_SYSTEM_CALL).ok()?);
        if known != NO_CALL {
            let first_argument = kept_first_argument(thread)?;
            return Some(Self { number: known, first_argument, stage: Stage::InKernel });
        }
        let word =
            |at: Address| Some(Address(ptrace::read(thread, ptr::without_provenance_mut(at.0 as usize)).ok()? as u64));
        let number = raw.regs[8] as c_int;
        if fetch(Address(raw.pc), &word)? == SVC {
            return Some(Self { number, first_argument: raw.regs[0], stage: Stage::Rewound });
        }
        if fetch(Address(raw.pc.wrapping_sub(4)), &word)? != SVC {
            return None;
        }
        Some(Self { number, first_argument: kept_first_argument(thread)?, stage: Stage::Returned })
    }

    /// Unless it is told that there is no call, the kernel may take a value in x0 for a wish to make one again.
    pub fn give_to(call: Option<Self>, thread: Pid) {
        let number = call.filter(|call| call.stage == Stage::InKernel).map_or(NO_CALL, |call| call.number);
        // It fails only for a thread that has been killed.
        let _ = write_set(thread, NT_ARM_SYSTEM_CALL, &number.to_le_bytes());
    }
}

/// `PTRACE_GET_SYSCALL_INFO` gives the kernel's copy at a stop for seccomp, which it knows only by the signal's code. So
/// the stop is given that code for a moment. `/proc` shows the copy only while the kernel knows of the call, and telling it
/// of the call again overwrites the copy in newer kernels.
fn kept_first_argument(thread: Pid) -> Option<u64> {
    const WORDS_BEFORE_ARGUMENTS: usize = 4;
    let real = ptrace::getsiginfo(thread).ok()?;
    let mut as_seccomp = real;
    as_seccomp.si_code = libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8;
    ptrace::setsiginfo(thread, &as_seccomp).ok()?;
    let mut info = [0_u64; WORDS_BEFORE_ARGUMENTS + 1];
    // SAFETY: the kernel writes no more than the size that it is given.
    let size =
        unsafe { libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, thread.as_raw(), size_of_val(&info), &raw mut info) };
    ptrace::setsiginfo(thread, &real).ok()?;
    (size >= size_of_val(&info) as c_long).then_some(info[WORDS_BEFORE_ARGUMENTS])
}

impl Registers {
    fn stage(&self) -> Option<Stage> {
        self.call.map(|call| call.stage)
    }

    /// At such a stop, x7 says which way the thread is going. The kernel puts its real value back afterwards.
    pub fn is_entering_call(&self) -> bool {
        self.raw.regs[7] == 0
    }

    pub fn result(&self) -> u64 {
        if self.stage() == Some(Stage::Rewound) { AGAIN } else { self.raw.regs[0] }
    }

    pub fn set_result(&mut self, value: u64) {
        self.raw.regs[0] = value;
        let instruction = self.system_call_instruction();
        if let Some(call) = self.call.as_mut().filter(|call| call.stage != Stage::InKernel) {
            (call.stage, self.raw.pc, self.raw.regs[0]) = match value {
                AGAIN => (Stage::Rewound, instruction.0, call.first_argument),
                _ => (Stage::Returned, instruction.0 + 4, value),
            };
        }
    }

    pub fn system_call(&self) -> Option<c_long> {
        self.call.map(|call| call.number.into())
    }

    pub fn system_call_arguments(&self) -> [u64; 6] {
        let mut arguments = self.arguments();
        arguments[0] = self.call.map_or(arguments[0], |call| call.first_argument);
        arguments
    }

    /// The first cannot be changed.
    pub fn set_system_call_arguments(&mut self, arguments: [u64; 6]) {
        self.raw.regs[1..6].copy_from_slice(&arguments[1..]);
    }

    pub fn system_call_instruction(&self) -> Address {
        Address(self.raw.pc.wrapping_sub(if self.stage() == Some(Stage::Rewound) { 0 } else { 4 }))
    }

    pub fn for_system_call(mut self, instruction: Address, number: c_long, arguments: [u64; 6]) -> Self {
        self.set_pc(instruction);
        self.raw.regs[..6].copy_from_slice(&arguments);
        self.raw.regs[8] = number.cast_unsigned();
        Self { call: None, ..self }
    }
}
