//! Tells a parent of its child's end at a moment when that disturbs none of its threads.
//!
//! An ignored SIGCHLD is dropped, unless the parent is traced. Then it wakes the thread that has forked, or any other
//! if that one is stopped. If a third thread takes the signal first, the woken one returns `EINTR` or a short count
//! without ever stopping, and we cannot restart its call. The signal is sent when we reap the child. So we first see to
//! it that the forking thread can be woken, and that it will stop if it is.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::Tracer;
use super::state::ThreadState;
use super::thread::is_ignored;
use crate::detector::watch::ptrace::signals::bit;
use crate::detector::watch::ptrace::{sys, syscalls};

/// A thread that has been woken is given this long to run. It may be waiting for a device.
const STOP_TIMEOUT: Duration = Duration::from_millis(100);

/// A thread that stops again and again is left to its chances after this many stops.
const STOP_LIMIT: u32 = 16;

impl Tracer<'_> {
    /// Takes the end of a thread, and deals with it.
    pub(super) fn reap(&mut self, tid: Pid) {
        let parent = self.threads.get(&tid).and_then(|thread| thread.parent);
        let parent = parent.filter(|&it| self.siblings(it).next().is_some() && is_ignored(it, libc::SIGCHLD));
        if let Some(parent) = parent {
            self.make_receptive(parent);
        }
        if let Ok(Some(stop)) = sys::take(tid) {
            self.on_stop(tid, stop);
        }
        // If it has stopped again just then, some other thread has been woken, and must get to the signal first.
        if let Some(parent) = parent.filter(|&parent| matches!(sys::peek(Some(parent)), Ok(Some(_)))) {
            let deadline = Instant::now() + STOP_TIMEOUT;
            while is_being_delivered(parent) && self.siblings(parent).any(is_runnable) && Instant::now() < deadline {
                std::thread::yield_now();
            }
        }
    }

    fn make_receptive(&mut self, parent: Pid) {
        self.races.forget(parent);
        self.end_hold(parent);
        let is_unguarded = matches!(self.threads.get(&parent).map(|it| &it.state), Some(ThreadState::Running));
        let mut is_interrupted = is_unguarded && syscalls::is_in_fragile_call(parent);
        if is_interrupted {
            sys::interrupt(parent);
        }
        let (deadline, mut stops) = (Instant::now() + STOP_TIMEOUT, 0);
        while let Some(thread) = self.threads.get(&parent).filter(|_| stops < STOP_LIMIT && Instant::now() < deadline) {
            let will_stop =
                is_interrupted || thread.is_about_to_call() || is_being_delivered(parent) && is_runnable(parent);
            match sys::take(parent) {
                Ok(Some(stop)) => {
                    (is_interrupted, stops) = (false, stops + 1);
                    self.on_stop(parent, stop);
                }
                Ok(None) if will_stop => std::thread::yield_now(),
                _ => break,
            }
        }
    }
}

/// Whether the thread's process has a SIGCHLD pending that this thread does not block.
fn is_being_delivered(tid: Pid) -> bool {
    sys::status(tid).is_some_and(|status| status.shdpnd & !status.sigblk & bit(libc::SIGCHLD) != 0)
}

fn is_runnable(tid: Pid) -> bool {
    sys::status(tid).is_some_and(|status| status.state.starts_with('R'))
}
