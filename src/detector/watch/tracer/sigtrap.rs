//! Puts back what the kernel changes when a thread traps while it blocks or ignores SIGTRAP.
//!
//! The kernel then unblocks the signal and resets its action, before the tracer hears of anything. So we keep each
//! process's action, and restore it after our own traps.

use nix::unistd::Pid;

use super::Tracer;
use crate::detector::arch::Registers;
use crate::detector::target::{store_words, words};
use crate::detector::watch::ptrace::signals::bit;
use crate::detector::watch::ptrace::sys::{self, Stop};

const TRAP: u64 = bit(libc::SIGTRAP);

/// No thread blocks these unless it has blocked every signal.
const FAULTS: u64 = bit(libc::SIGILL) | bit(libc::SIGFPE) | bit(libc::SIGBUS) | bit(libc::SIGSEGV) | bit(libc::SIGABRT);

/// The kernel's `struct sigaction`: the handler, the flags, the restorer and the mask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Action([u64; 4]);

impl Action {
    fn is_ignore(self) -> bool {
        self.0[0] == libc::SIG_IGN as u64
    }

    /// What a trap makes of it.
    fn reset(mut self) -> Self {
        self.0[0] = libc::SIG_DFL as u64;
        self
    }
}

fn has_default_action(tid: Pid) -> bool {
    sys::status(tid).is_none_or(|status| (status.sigcgt | status.sigign) & TRAP == 0)
}

impl Tracer<'_> {
    /// Notes the action of a stopped thread's process.
    pub(super) fn learn_sigtrap(&mut self, tid: Pid) {
        let Some(process) = self.threads.get(&tid).map(|thread| thread.id.process) else { return };
        self.sigtraps.remove(&process);
        if !has_default_action(tid)
            && let Some(action) = self.sigaction(tid, None)
        {
            self.sigtraps.insert(process, action);
        }
    }

    /// Has the thread set the action, or only ask for it. It gives the one from before.
    fn sigaction(&mut self, tid: Pid, new: Option<Action>) -> Option<Action> {
        let space = &self.trap(tid)?.program.space;
        let old = Registers::of_thread(tid)?.scratch(2 * size_of::<Action>());
        let new =
            new.map_or(Some(0), |new| store_words(&*space.target, old.offset(size_of::<Action>() as u64), &new.0))?;
        space.remote(tid).ok()?.call(libc::SYS_rt_sigaction, [libc::SIGTRAP as u64, new, old.0, 8, 0, 0])?;
        words(&*space.target, old).map(Action)
    }

    /// The thread has stopped at one of our traps.
    pub(super) fn repair_sigtrap(&mut self, tid: Pid) {
        let Some((thread, mask)) = self.threads.get(&tid).zip(sys::signal_mask(tid)) else { return };
        let (process, blocks_all) = (thread.id.process, mask & FAULTS == FAULTS);
        let was_blocked = match self.sigtraps.get(&process).copied() {
            None => blocks_all && has_default_action(tid),
            Some(_) if !has_default_action(tid) => false,
            // The program has changed it in some way that we have not seen.
            Some(action) if self.sigaction(tid, None) != Some(action.reset()) => return self.learn_sigtrap(tid),
            Some(action) if action.is_ignore() => {
                // Ignoring a signal discards it where it is pending, and another thread may have just trapped.
                if self.siblings(tid).next().is_none() {
                    self.sigaction(tid, Some(action));
                }
                blocks_all
            }
            Some(action) => {
                self.sigaction(tid, Some(action));
                let has_trapped = |other| matches!(sys::peek(Some(other)), Ok(Some((_, Stop::Signal(libc::SIGTRAP)))));
                blocks_all || !self.siblings(tid).any(has_trapped)
            }
        };
        if was_blocked {
            sys::set_signal_mask(tid, mask | TRAP);
        }
    }

    /// A SIGTRAP of the program's own is about to be delivered. It says whether the process means to ignore that.
    pub(super) fn ignores_sigtrap(&mut self, process: Pid, is_sent: bool) -> bool {
        let Some(&action) = self.sigtraps.get(&process) else { return false };
        if action.0[1] & u64::from(libc::SA_RESETHAND.cast_unsigned()) != 0 {
            self.sigtraps.remove(&process);
        }
        action.is_ignore() && is_sent
    }
}
