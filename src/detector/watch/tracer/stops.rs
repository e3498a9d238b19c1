//! Deals with one stop of one thread, and lets that thread go on.

use std::ffi::c_int;

use nix::unistd::Pid;

use super::Tracer;
use super::state::{Phase, Request, ThreadState, next_request};
use super::thread::{Awaited, Thread, place_of_call};
use super::traps::{Cause, Trap};
use crate::detector::arch::Registers;
use crate::detector::target::Target;
use crate::detector::watch::ptrace::sys::{self, Resume, Stop};
use crate::detector::watch::ptrace::syscalls;

impl<'a> Tracer<'a> {
    pub(super) fn on_stop(&mut self, tid: Pid, stop: Stop) {
        self.note_root(tid, stop);
        let Some(thread) = self.threads.get_mut(&tid) else { return self.on_unknown_thread(tid, stop) };
        let was_suspended = matches!(thread.state, ThreadState::Suspended);
        thread.stop = stop;
        // Any other stop uses the interruption up.
        if let Some(period) = thread.sampled_for.take().filter(|_| stop == Stop::Paused) {
            self.take_sample(tid, period);
        }
        self.races.forget(tid);
        self.end_passing_state(tid);
        match stop {
            Stop::Signal(signal) => self.on_signal(tid, signal),
            Stop::SystemCall => self.on_system_call(tid),
            Stop::Paused | Stop::Suspended => {
                self.with_memory(tid, |thread, memory| {
                    if stop == Stop::Suspended {
                        thread.let_call_end();
                        thread.state = ThreadState::Suspended;
                    } else if !was_suspended {
                        thread.woken(memory);
                    }
                });
                self.arm(tid);
                self.resume(tid, 0);
            }
            Stop::Spawned => self.on_spawn(tid),
            Stop::Exec => self.on_exec(tid),
            Stop::Exiting => self.on_exit_stop(tid),
            Stop::Gone(exit) => self.on_gone(tid, exit),
        }
    }

    fn on_unknown_thread(&mut self, tid: Pid, stop: Stop) {
        self.unclaimed.remove(&tid);
        match stop {
            // A thread that calls `exec` takes its leader's id, also if we have let that go or never knew it.
            Stop::Exec => self.on_exec(tid),
            Stop::Gone(exit) => self.on_gone(tid, exit),
            // Its parent was killed with it and will never claim it, and the process cannot end until it does.
            Stop::Exiting => sys::resume(tid, Resume::Continue, 0),
            // We have let our own child go, and it has asked its parent to trace it.
            Stop::Signal(signal) if tid == self.root => sys::resume(tid, Resume::Detach, signal),
            _ if tid == self.root => {}
            _ => drop(self.unclaimed.insert(tid, stop)),
        }
    }

    /// Ends the states that last only until the next stop.
    fn end_passing_state(&mut self, tid: Pid) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        match thread.state {
            ThreadState::Held(_) | ThreadState::Suspended | ThreadState::TrapPending => drop(thread.reset()),
            // If it has not taken its step after all, it runs into the breakpoint again.
            ThreadState::Stepping(at) => {
                thread.reset();
                if let Some(Trap { program, .. }) = self.trap(tid) {
                    program.space.breakpoints.end_step(&*program.space.target, tid, at);
                }
            }
            ThreadState::AtWatchpoint => {
                thread.reset();
                thread.watchpoints.restore(tid);
            }
            _ => {}
        }
    }

    fn on_signal(&mut self, tid: Pid, signal: c_int) {
        let Some(info) = sys::signal_info(tid) else { return };
        let cause = self.trap(tid).map_or(Cause::ProgramsOwn, |trap| trap.handle(info));
        if let Cause::ProgramsOwn = cause {
            let process = self.threads[&tid].id.process;
            self.program_received(process, info);
            self.with_memory(tid, |thread, memory| thread.signalled(info, memory));
            let is_dropped = signal == libc::SIGTRAP && self.ignores_sigtrap(process, info.code <= 0);
            return self.resume(tid, if is_dropped { 0 } else { signal });
        }
        self.repair_sigtrap(tid);
        if let Cause::Tracing(tracee) = cause {
            self.step_aside(tid, tracee, false);
        }
        self.resume(tid, 0);
    }

    fn on_system_call(&mut self, tid: Pid) {
        if let Some(registers) = Registers::of_thread(tid).filter(|_| !self.threads[&tid].awaited.is_empty()) {
            let (call, is_entering) = (registers.system_call(), registers.is_entering_call());
            let starts_a_tracer =
                is_entering && syscalls::clone_flags(tid, &registers, None) & libc::CLONE_UNTRACED != 0;
            let has_come = |awaited: &mut Awaited| match *awaited {
                Awaited::Exec => call == Some(libc::SYS_execve) && !is_entering,
                Awaited::Sigaction => call == Some(libc::SYS_rt_sigaction) && !is_entering,
                Awaited::LeakCheck(_) | Awaited::Exit => starts_a_tracer,
                Awaited::Return { to, .. } => !is_entering && to == place_of_call(&registers),
                Awaited::NextCall => is_entering,
            };
            let Some(thread) = self.threads.get_mut(&tid) else { return };
            thread.awaited.retain_mut(|awaited| awaited.may_yet_come(&registers));
            if let Some(awaited) = Vec::from_iter(thread.awaited.extract_if(.., has_come)).pop() {
                thread.reset();
                self.on_awaited_call(tid, awaited);
                return self.resume(tid, 0);
            }
        }
        self.with_memory(tid, Thread::advance_call);
        self.resume(tid, 0);
    }

    fn on_awaited_call(&mut self, tid: Pid, awaited: Awaited) {
        match awaited {
            Awaited::Exec => {
                if let Some(trap) = self.trap(tid) {
                    trap.program.exec_failed();
                }
            }
            Awaited::Sigaction => self.learn_sigtrap(tid),
            Awaited::Return { .. } => self.with_memory(tid, |thread, _| {
                thread.await_call(Awaited::NextCall);
                thread.reset();
            }),
            Awaited::NextCall => {}
            Awaited::LeakCheck(_) | Awaited::Exit => self.step_aside(tid, tid, awaited == Awaited::Exit),
        }
    }

    pub(super) fn trap(&mut self, tid: Pid) -> Option<Trap<'_, 'a>> {
        let thread = self.threads.get_mut(&tid)?;
        let program = self.programs.get_mut(&thread.program?)?;
        program.space.target.stopped(tid);
        let is_watched = self.phase != Phase::Detaching && !thread.is_released;
        let may_race = !self.options.race_budget.is_zero() && is_watched && program.space.threads > 1;
        Some(Trap {
            thread,
            program,
            session: &mut self.session,
            races: may_race.then_some(&mut self.races),
            is_watched,
        })
    }

    fn with_memory(&mut self, tid: Pid, work: impl FnOnce(&mut Thread, Option<&dyn Target>)) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let memory = thread.program.and_then(|id| self.programs.get(&id)).map(|program| &*program.space.target);
        work(thread, memory.inspect(|memory| memory.stopped(tid)));
    }

    pub(super) fn arm(&mut self, tid: Pid) {
        if let Some(mut trap) = self.trap(tid) {
            trap.arm();
        }
    }

    /// Lets a thread go on if it is being held, and says whether it was.
    pub(super) fn end_hold(&mut self, tid: Pid) -> bool {
        let was_held = self.threads.get_mut(&tid).is_some_and(Thread::end_hold);
        if was_held {
            self.resume(tid, 0);
        }
        was_held
    }

    /// Makes the request that the thread's state calls for. `signal` is the one to deliver, or 0.
    pub(super) fn resume(&mut self, tid: Pid, signal: c_int) {
        let phase = self.phase_for(tid);
        let Some(thread) = self.threads.get(&tid) else { return };
        match next_request(phase, &thread.state, thread.stop) {
            Request::Wait => {}
            Request::Continue => sys::resume(tid, Resume::Continue, signal),
            Request::Syscall => sys::resume(tid, Resume::ToSystemCall, signal),
            Request::InterruptAndSyscall => {
                sys::interrupt(tid);
                sys::resume(tid, Resume::ToSystemCall, signal);
            }
            Request::Step(at) => {
                let Some(Trap { thread, program, .. }) = self.trap(tid) else { return };
                thread.state = ThreadState::Stepping(at);
                if program.space.breakpoints.begin_step(&*program.space.target, tid, at) {
                    sys::resume(tid, Resume::Step, 0);
                } else {
                    // It would otherwise run into the breakpoint for ever.
                    sys::resume(tid, Resume::Continue, libc::SIGTRAP);
                }
            }
            Request::StepPastWatchpoint => sys::resume(tid, Resume::Step, 0),
            Request::Listen => sys::resume(tid, Resume::Listen, 0),
            Request::Detach => self.detach(tid, signal),
        }
    }
}
