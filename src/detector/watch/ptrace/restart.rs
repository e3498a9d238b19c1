//! Keeps a thread from seeing an `EINTR` that it would not have seen alone.
//!
//! A traced thread is woken even for a signal that it ignores, such as SIGCHLD. Most calls then restart by themselves.
//! Those that signal(7) lists as failing after a stop do not: the socket calls under a timeout, `epoll_wait`, `semop`,
//! `sigtimedwait`, and the calls of AIO and io_uring. Any call that fails so is restarted here.

use std::ffi::c_int;
use std::ptr;

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::sys;
use crate::detector::arch::Registers;
use crate::detector::target;
use crate::detector::trace::Address;

/// The kernel's code for "run this call again, unless a signal handler runs first".
const ERESTARTNOHAND: i64 = 514;

/// The flag of `io_uring_enter` that puts its mask first in a structure, beside a timeout.
const IORING_ENTER_EXT_ARG: u64 = 8;

/// Restarting a call also restarts its timeout, so a stream of signals could put that off for ever. The signals are
/// therefore blocked until the restarted call returns.
#[derive(Clone, Copy, Default)]
pub enum Restart {
    #[default]
    None,
    /// The call at this PC and stack pointer is about to be made again.
    Due { place: (Address, Address), signals: u64 },
    /// It is running with `signals` blocked. The thread's own mask is `mask`.
    Blocking { signals: u64, mask: u64 },
    /// It has been woken by some other signal, which has yet to come.
    Woken { signals: u64 },
    /// It has a timeout and sets a mask of its own, so it fails if it is woken again. Its caller expects that.
    LastChance,
}

impl Restart {
    /// Whether the thread must stop as it enters and leaves a system call.
    pub fn follows_calls(self) -> bool {
        matches!(self, Self::Due { .. } | Self::Blocking { .. } | Self::LastChance)
    }

    /// The thread has stopped to take a signal.
    pub fn signalled(&mut self, tid: Pid, signal: c_int) {
        let bit = 1 << (signal - 1);
        let is_awake = matches!(self, Self::Due { .. }) || target::registers(tid).is_some_and(|it| has_failed(&it));
        let due = |signals| hide_interruption(tid).map_or(Self::None, |place| Self::Due { place, signals });
        *self = match *self {
            _ if !is_awake || !is_ignored(tid, signal) => Self::None,
            Self::Due { place, signals } => Self::Due { place, signals: signals | bit },
            Self::Woken { signals } => due(signals | bit),
            Self::None | Self::Blocking { .. } => due(bit),
            Self::LastChance => Self::None,
        };
    }

    /// The thread has stopped as it enters or leaves a system call.
    pub fn system_call(&mut self, tid: Pid) {
        let Some(registers) = target::registers(tid) else { return };
        *self = match *self {
            Self::Due { place, signals } if place == (registers.pc(), registers.sp()) => {
                match own_mask(tid, &registers) {
                    Some(Wait::Timed) => Self::LastChance,
                    Some(Wait::Endless) => Self::None,
                    None => {
                        let Some(mask) = sys::replace_signal_mask(tid, u64::MAX) else { return };
                        sys::replace_signal_mask(tid, mask | signals);
                        Self::Blocking { signals, mask }
                    }
                }
            }
            Self::Blocking { signals, mask } => {
                sys::replace_signal_mask(tid, mask);
                // A `connect` that times out says that it is the second attempt.
                if registers.system_call() == Some(libc::SYS_connect) && has_error(&registers, libc::EALREADY) {
                    fail_with(tid, registers, libc::EINPROGRESS.into());
                }
                if has_failed(&registers) { Self::Woken { signals } } else { Self::None }
            }
            Self::LastChance if has_failed(&registers) => Self::LastChance,
            _ => Self::None,
        };
    }
}

enum Wait {
    Timed,
    Endless,
}

/// How the call waits, if it does so under a signal mask of its own.
fn own_mask(tid: Pid, registers: &Registers) -> Option<Wait> {
    let [_, _, _, fourth, mask, _] = registers.system_call_arguments();
    let (mask, is_timed) = match registers.system_call()? {
        libc::SYS_epoll_pwait => (mask, fourth as c_int >= 0),
        libc::SYS_epoll_pwait2 => (mask, fourth != 0),
        libc::SYS_io_uring_enter if fourth & IORING_ENTER_EXT_ARG == 0 => (mask, false),
        libc::SYS_io_uring_enter => (ptrace::read(tid, ptr::without_provenance_mut(mask as usize)).ok()? as u64, true),
        _ => return None,
    };
    (mask != 0).then_some(if is_timed { Wait::Timed } else { Wait::Endless })
}

/// Whether the signal would have been dropped, and woken nobody, had the thread not been traced.
fn is_ignored(tid: Pid, signal: c_int) -> bool {
    let is_by_default = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH].contains(&signal);
    let status = procfs::process::Process::new(tid.as_raw()).and_then(|thread| thread.status());
    status.is_ok_and(|status| (status.sigign | if is_by_default { !status.sigcgt } else { 0 }) >> (signal - 1) & 1 != 0)
}

fn has_error(registers: &Registers, error: c_int) -> bool {
    registers.result().cast_signed() == -i64::from(error)
}

fn has_failed(registers: &Registers) -> bool {
    // `close` has closed its file even then.
    registers.system_call().is_some_and(|call| call != libc::SYS_close) && has_error(registers, libc::EINTR)
}

fn fail_with(tid: Pid, mut registers: Registers, error: i64) {
    registers.set_result((-error).cast_unsigned());
    target::set_registers(tid, registers);
}

/// Has the call that a thread was woken from run again, and says where that call is.
pub fn hide_interruption(tid: Pid) -> Option<(Address, Address)> {
    let registers = target::registers(tid).filter(has_failed)?;
    fail_with(tid, registers, ERESTARTNOHAND);
    Some((registers.pc(), registers.sp()))
}
