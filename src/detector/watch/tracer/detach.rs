//! Detaches from processes that go on, and leaves nothing of ours that could stop them.

use std::ffi::c_int;

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::Tracer;
use super::traps::Trap;
use crate::detector::watch::protocol::Closing;
use crate::detector::watch::ptrace::sys::{self, Resume};

impl Tracer<'_> {
    /// Stops every thread, so that each is let go when it would next be resumed.
    pub(super) fn start_leaving(&mut self) {
        if std::mem::replace(&mut self.leaving, true) {
            return;
        }
        if self.is_attached() {
            // The traps are still in, so no change can be announced unseen during this look.
            self.session.is_leaving = true;
            self.programs.values_mut().for_each(|program| program.last_look(&mut self.session));
        }
        for tid in self.races.release(None, &mut self.session.run.races) {
            self.resume(tid, 0);
        }
        for (&tid, _) in self.threads.iter().filter(|(_, thread)| !thread.exiting) {
            let _ = ptrace::interrupt(tid);
        }
    }

    /// How the address spaces stand whose last threads go now.
    pub(super) fn closing(&self) -> Closing {
        if self.leaving && !self.is_attached() { Closing::Abandoned } else { Closing::Ended }
    }

    /// Detaches from a stopped thread, unless it must first finish with something of ours.
    pub(super) fn let_go(&mut self, tid: Pid, signal: c_int) -> bool {
        self.trap(tid).into_iter().for_each(|trap| trap.program.space.disarm());
        if self.threads.get(&tid).is_some_and(|thread| thread.errand.is_some()) || has_trap_pending(tid) {
            return false;
        }
        self.trap(tid).into_iter().for_each(Trap::part);
        self.threads.remove(&tid).into_iter().for_each(|mut thread| thread.watchpoints.wipe(tid));
        sys::resume(tid, Resume::Detach, signal);
        true
    }
}

/// Whether a thread was stopped between running into a trap and taking the signal for it, which would kill it.
fn has_trap_pending(tid: Pid) -> bool {
    let status = procfs::process::Process::new(tid.as_raw()).and_then(|thread| thread.status());
    status.is_ok_and(|status| status.sigpnd & !status.sigblk & 1 << (libc::SIGTRAP - 1) != 0)
}
