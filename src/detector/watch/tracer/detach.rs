//! Detaches from processes that go on, and leaves nothing of ours that could stop them.

use std::collections::HashMap;
use std::ffi::c_int;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::Tracer;
use super::state::{Phase, ThreadState};
use super::thread::{ProgramId, Thread};
use crate::detector::target;
use crate::detector::trace::{BlindSpot, Manner};
use crate::detector::watch::program::Program;
use crate::detector::watch::protocol::Closing;
use crate::detector::watch::ptrace::signals::bit;
use crate::detector::watch::ptrace::sys::{self, Resume};

/// A thread that wants to trace a process is held this long at most. That process may be waiting for it in `vfork`.
const TIME_TO_STEP_ASIDE: Duration = Duration::from_secs(5);

/// A thread that is held until we have let go of a program's other threads.
pub struct NextTracer {
    tid: Pid,
    program: ProgramId,
    pub deadline: Instant,
}

/// The threads that could not be let go by the end of a run: they are in the middle of a transfer, or have
/// breakpoints that cannot be taken out.
pub struct UndetachedThreads {
    pub(super) threads: HashMap<Pid, Thread>,
    pub(super) programs: HashMap<ProgramId, Program>,
}

impl Tracer<'_> {
    /// Stops every thread, so that each is let go when it would next be resumed.
    pub(super) fn start_detaching(&mut self) {
        if std::mem::replace(&mut self.phase, Phase::Detaching) == Phase::Detaching {
            return;
        }
        for program in self.programs.values_mut() {
            if self.session.run.manner == Manner::Attached {
                // The traps are still in, so no change can be announced unseen during this look.
                program.look_before_detaching(false, &mut self.session);
            } else {
                program.closing = Closing::Abandoned;
            }
        }
        self.bring_to_a_stop(Vec::from_iter(self.threads.keys().copied()));
    }

    fn bring_to_a_stop(&mut self, threads: Vec<Pid>) {
        for tid in threads {
            self.races.forget(tid);
            if !self.end_hold(tid) && self.threads.get(&tid).is_some_and(|thread| !thread.is_exiting()) {
                sys::interrupt(tid);
            }
        }
    }

    /// Audits the program of `tracee` and lets it go, since a process can have only one tracer. `caller`, which is
    /// stopped, is about to trace it. A program that `is_exiting` has nothing left to show.
    pub(super) fn step_aside(&mut self, caller: Pid, tracee: Pid, is_exiting: bool) {
        let Some(&Thread { program: Some(id), is_released, .. }) = self.threads.get(&tracee) else { return };
        let Some(program) = self.programs.get_mut(&id) else { return };
        if !is_released && self.phase != Phase::Detaching {
            let name = target::program_name(program.space.process).unwrap_or_default();
            if is_exiting {
                self.session.run.left_to_leak_sanitizer.insert(name);
            } else {
                self.session.run.unchecked.within(&name).add(BlindSpot::Traced, 1);
            }
            program.look_before_detaching(is_exiting, &mut self.session);
            program.close(Closing::Ended, &mut self.session);
        }
        let mut others = Vec::new();
        for thread in self.threads.values_mut().filter(|thread| thread.program == Some(id)) {
            thread.is_released = true;
            others.extend(Some(thread.id.tid).filter(|&tid| tid != caller));
        }
        self.bring_to_a_stop(others);
        // A child of vfork that asks to be traced must not wait for its parent, which is waiting for it.
        let must_wait = caller != tracee || self.siblings(caller).next().is_some();
        if must_wait && let Some(thread) = self.threads.get_mut(&caller) {
            thread.hold();
            self.next_tracers.push(NextTracer {
                tid: caller,
                program: id,
                deadline: Instant::now() + TIME_TO_STEP_ASIDE,
            });
        }
    }

    /// Lets those go on whose way is clear.
    pub(super) fn admit_next_tracers(&mut self, now: Instant) {
        let is_clear = |next: &mut NextTracer| {
            let is_in_the_way = |thread: &Thread| thread.program == Some(next.program) && thread.id.tid != next.tid;
            next.deadline <= now || !self.threads.values().any(is_in_the_way)
        };
        for next in Vec::from_iter(self.next_tracers.extract_if(.., is_clear)) {
            self.end_hold(next.tid);
        }
    }

    /// The phase that a stopped thread is in. For `Detaching`, this takes the traps out.
    pub(super) fn phase_for(&mut self, tid: Pid) -> Phase {
        let is_released = self.threads.get(&tid).is_some_and(|thread| thread.is_released);
        if self.phase != Phase::Detaching && !is_released {
            return self.phase;
        }
        let Some(trap) = self.trap(tid) else { return Phase::Detaching };
        trap.program.is_stuck = !trap.program.space.disarm();
        if trap.program.is_stuck {
            return Phase::Watching;
        }
        let is_free = !matches!(trap.thread.state, ThreadState::Held(_) | ThreadState::Exiting);
        if is_free && sys::status(tid).is_some_and(|status| status.sigpnd & !status.sigblk & bit(libc::SIGTRAP) != 0) {
            trap.thread.let_call_end();
            trap.thread.state = ThreadState::TrapPending;
        }
        Phase::Detaching
    }

    pub(super) fn detach(&mut self, tid: Pid, signal: c_int) {
        if let Some(trap) = self.trap(tid) {
            trap.part();
        }
        self.leave_program(tid, None);
        if let Some(mut thread) = self.threads.remove(&tid) {
            thread.watchpoints.wipe(tid);
            if self.options.runs_tests {
                self.released.extend(sys::start_time(thread.id.process).map(|time| (thread.id.process, time)));
            }
        }
        sys::resume(tid, Resume::Detach, signal);
        // Nobody will tell us when a process ends that is not our child.
        if self.session.run.manner == Manner::Attached && !self.has_threads_of(self.root) {
            self.start_detaching();
        }
    }

    pub(super) fn is_straggling(&self, thread: &Thread) -> bool {
        matches!(&thread.state, ThreadState::Transferring(transfer) if transfer.is_running)
            || thread.program.and_then(|id| self.programs.get(&id)).is_some_and(|program| program.is_stuck)
    }
}
