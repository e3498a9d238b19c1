//! Keeps a thread from seeing an `EINTR` that it would not have seen alone.
//!
//! A traced thread is woken when we interrupt it, and even for a signal that it ignores, such as SIGCHLD. Most calls
//! then restart by themselves. Those that signal(7) lists as failing after a stop do not: the socket calls under a
//! timeout, `epoll_wait`, `semop`, `sigtimedwait`, and the calls of AIO and io_uring. They are restarted here.
//!
//! Nothing says when the call began, so its timeout starts again at the first restart. Later ones get what is left.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::{signals, sys};
use crate::detector::arch::{EPOLL_CALLS, Registers};
use crate::detector::target::{Target, store_words, words};
use crate::detector::trace::Address;

/// The kernel's code for "run this call again, unless a signal handler runs first".
const ERESTARTNOHAND: c_int = 514;

/// The flags of `io_uring_enter` that put a timeout into a structure, and that make it a deadline or put it elsewhere.
const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
const IORING_ENTER_OTHER_TIMEOUTS: u64 = 1 << 5 | 1 << 6;

/// A call that is being made again.
pub struct Restart {
    since: Instant,
    /// The ignored signals that have woken it.
    signals: u64,
    /// It is there while the call runs.
    change: Option<Change>,
}

/// What we have changed for the duration of the call, as it was before.
enum Change {
    Arguments([u64; 6]),
    SignalMask(u64),
}

impl Restart {
    /// For a thread that has stopped on its way out of a call. `None` if that has not failed with `EINTR`.
    pub fn begin(tid: Pid) -> Option<Self> {
        hide_interruption(tid).then(Self::new)
    }

    pub fn new() -> Self {
        Self { since: Instant::now(), signals: 0, change: None }
    }

    pub fn is_running(&self) -> bool {
        self.change.is_some()
    }

    pub fn woken_by(&mut self, signal: c_int) {
        self.signals |= signals::bit(signal);
    }

    /// Lets the call fail after all, since something has come that ends it without us too.
    pub fn give_up(self, tid: Pid) {
        if let Some(registers) = Registers::of_thread(tid).filter(|it| has_error(it, ERESTARTNOHAND)) {
            fail_with(tid, registers, libc::EINTR);
        }
    }

    /// The thread has stopped as it enters or leaves the call. `None` says that the call is over.
    pub fn system_call(mut self, tid: Pid, memory: Option<&dyn Target>) -> Option<Self> {
        let mut registers = Registers::of_thread(tid)?;
        match self.change.take() {
            None => {
                self.change = Some(self.limit_wait(tid, registers, memory)?);
                return Some(self);
            }
            Some(Change::Arguments(arguments)) => {
                registers.set_system_call_arguments(arguments);
                registers.give_to(tid);
            }
            Some(Change::SignalMask(mask)) => sys::set_signal_mask(tid, mask),
        }
        // A `connect` that times out says that it is the second attempt.
        if registers.system_call() == Some(libc::SYS_connect) && has_error(&registers, libc::EALREADY) {
            fail_with(tid, registers, libc::EINPROGRESS);
        }
        if !hide_interruption(tid) {
            return None;
        }
        // Another thread may take the signal that has woken this one, which would then return without a restart.
        sys::interrupt(tid);
        Some(self)
    }

    /// Keeps a stream of signals from putting the timeout off for ever.
    fn limit_wait(&self, tid: Pid, mut registers: Registers, memory: Option<&dyn Target>) -> Option<Change> {
        let original = registers.system_call_arguments();
        if let Some(arguments) = with_shorter_timeout(&registers, self.since.elapsed(), memory) {
            registers.set_system_call_arguments(arguments);
            registers.give_to(tid);
            return Some(Change::Arguments(original));
        }
        // A socket keeps its timeout to itself, so the signals must wait instead.
        let mask = sys::signal_mask(tid)?;
        sys::set_signal_mask(tid, mask | self.signals);
        Some(Change::SignalMask(mask))
    }
}

/// The call's arguments with `elapsed` taken off its timeout, if it has that among them.
pub(super) fn with_shorter_timeout(
    registers: &Registers,
    elapsed: Duration,
    memory: Option<&dyn Target>,
) -> Option<[u64; 6]> {
    let (mut arguments, scratch) = (registers.system_call_arguments(), registers.scratch(64));
    let store = |at: Address, words: &[u64]| store_words(memory?, at, words);
    let shorten = |timespec: u64| {
        if timespec == 0 {
            return Some(0);
        }
        let [seconds, nanoseconds] = words(memory?, Address(timespec))?;
        let left =
            Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds)).saturating_sub(elapsed);
        store(scratch, &[left.as_secs(), left.subsec_nanos().into()])
    };
    match registers.system_call().filter(|_| registers.is_native())? {
        call if EPOLL_CALLS.contains(&call) => {
            if let Ok(milliseconds) = u64::try_from(arguments[3] as c_int) {
                arguments[3] = milliseconds.saturating_sub(elapsed.as_millis() as u64);
            }
        }
        libc::SYS_rt_sigtimedwait => arguments[2] = shorten(arguments[2])?,
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => arguments[3] = shorten(arguments[3])?,
        libc::SYS_io_getevents => arguments[4] = shorten(arguments[4])?,
        libc::SYS_io_uring_enter => {
            if arguments[3] & (IORING_ENTER_EXT_ARG | IORING_ENTER_OTHER_TIMEOUTS) == IORING_ENTER_EXT_ARG {
                let [mask, sizes, timeout] = words(memory?, Address(arguments[4]))?;
                arguments[4] = store(scratch.offset(16), &[mask, sizes, shorten(timeout)?])?;
            }
        }
        libc::SYS_semop => {}
        _ => return None,
    }
    Some(arguments)
}

fn has_error(registers: &Registers, error: c_int) -> bool {
    registers.result().cast_signed() == -i64::from(error)
}

pub fn has_failed(registers: &Registers) -> bool {
    // `close` has closed its file even then.
    registers.system_call().is_some_and(|call| call != libc::SYS_close) && has_error(registers, libc::EINTR)
}

fn fail_with(tid: Pid, mut registers: Registers, error: c_int) {
    registers.set_result((-i64::from(error)).cast_unsigned());
    registers.give_to(tid);
}

/// Has the kernel run a call again that has failed with `EINTR`, and says whether there was one.
pub fn hide_interruption(tid: Pid) -> bool {
    Registers::of_thread(tid).filter(has_failed).map(|registers| fail_with(tid, registers, ERESTARTNOHAND)).is_some()
}
