//! The births and deaths of threads and processes.

use std::ffi::c_int;

use nix::sys::ptrace;
use nix::unistd::Pid;
use procfs::process::Process;

use super::Tracer;
use super::thread::{ProgramId, Thread};
use crate::detector::target::{self, LiveProcess};
use crate::detector::trace::Exit;
use crate::detector::watch::exit::{Departure, ExitStop, Manner};
use crate::detector::watch::program::Program;
use crate::detector::watch::protocol::Stopped;
use crate::detector::watch::ptrace::ThreadId;
use crate::detector::watch::ptrace::remote_syscall::Errand;
use crate::detector::watch::ptrace::sys;
use crate::detector::watch::ptrace::syscalls;
use crate::detector::watch::space::Space;

impl Tracer<'_> {
    pub(super) fn add_program(&mut self, program: Program) -> ProgramId {
        self.programs_made += 1;
        self.programs.insert(ProgramId(self.programs_made), program);
        ProgramId(self.programs_made)
    }

    pub(super) fn on_spawn(&mut self, tid: Pid) {
        let Some(child) = sys::thread_named_by_event(tid) else { return };
        self.add_child(tid, child);
        self.arm(tid);
        self.resume(tid, 0);
        self.catch_up_with(child);
    }

    /// A thread that is killed as it forks comes to its exit stop without a report of its child, which lives on.
    pub(super) fn claim_orphan(&mut self, tid: Pid) {
        let Some(result) = target::registers(tid).and_then(|it| syscalls::process_made(tid, &it)) else { return };
        // The result is an id in the thread's own PID namespace. The list has our ids, but no child of `CLONE_PARENT`.
        let listed = Process::new(tid.as_raw()).and_then(|process| process.task_from_tid(tid.as_raw())?.children());
        let mut children = listed.into_iter().flatten().map(|id| Pid::from_raw(id.cast_signed())).chain([result]);
        if let Some(child) = children.find(|&child| !self.threads.contains_key(&child) && sys::is_traced(child)) {
            self.add_child(tid, child);
            self.catch_up_with(child);
        }
    }

    fn add_child(&mut self, tid: Pid, child: Pid) {
        let &Thread { id: thread @ ThreadId { process, number, .. }, program, ref lineage, .. } = &self.threads[&tid];
        let (registers, mut lineage) = (target::registers(tid), lineage.clone());
        let flags = registers.map_or(0, |registers| syscalls::clone_flags(tid, &registers));
        let process = if flags & libc::CLONE_THREAD != 0 { process } else { child };
        self.threads_made += 1;
        let id = ThreadId { tid: child, process, number: self.threads_made };

        let mut parent = program.and_then(|id| self.programs.get_mut(&id));
        if let (Some(Program { space, .. }), Some(registers)) = (&mut parent, &registers) {
            space.target.stopped(tid);
            if process == child {
                lineage = space.harnesses.hand_down(thread, registers, &*space.target);
            } else {
                space.harnesses.thread_born(thread, registers, id, &*space.target);
            }
        }
        let program = match parent {
            Some(shared) if flags & libc::CLONE_VM != 0 => {
                shared.space.threads += 1;
                program
            }
            Some(parent) => {
                let forker = registers.as_ref().map(|registers| Stopped { thread, registers, races: None });
                let copy = parent.fork(forker, child, lineage.clone(), &mut self.session);
                Some(self.add_program(copy))
            }
            None => None,
        };
        self.threads.insert(child, Thread::new(id, program, lineage));
        self.session.observer.birth(number, self.threads_made);
        if self.killing {
            sys::kill(process, libc::SIGKILL);
        }
    }

    fn catch_up_with(&mut self, child: Pid) {
        self.stops.expect(child);
        match self.unclaimed.remove(&child) {
            Some(stop) => self.on_stop(child, stop),
            // It was killed, and reaped by us, before we knew whose it was.
            None if !sys::is_traced(child) => self.on_gone(child, Exit::Signal(libc::SIGKILL)),
            None => {}
        }
    }

    /// The thread that called `exec` has taken over the leader's id, and all the others are dead.
    pub(super) fn on_exec(&mut self, leader: Pid) {
        let caller = sys::thread_named_by_event(leader).unwrap_or(leader);
        self.leave_program(leader, false);
        self.leave_program(caller, false);
        let (number, lineage) = self.threads.remove(&caller).map(|it| (it.id.number, it.lineage)).unwrap_or_default();
        let start = || {
            let space = Space::new(leader, leader, Box::new(LiveProcess::new(leader)), &lineage, false);
            Program::new(space, leader, (self.protocols)(leader), &mut self.session)
        };
        let program = (!self.leaving).then(start);
        if self.programs_made == 0 {
            self.session.observer.started();
        }
        let errand =
            program.as_ref().is_some_and(|it| it.space.filters.is_waiting_for(leader)).then_some(Errand::AfterExec);
        let program = program.map(|program| self.add_program(program));
        let thread = Thread::new(ThreadId { tid: leader, process: leader, number }, program, lineage);
        self.threads.insert(leader, Thread { errand, ..thread });
        self.resume(leader, 0);
    }

    /// Takes a thread out of its address space. `stopped` says that it is at its exit stop, with its memory intact.
    pub(super) fn leave_program(&mut self, tid: Pid, stopped: bool) {
        let closing = self.closing();
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(id) = thread.program.take() else { return };
        let Some(program) = self.programs.get_mut(&id) else { return };
        let ThreadId { process, number, .. } = thread.id;
        let registers = stopped.then(|| target::registers(tid)).flatten();
        let call = registers.and_then(|registers| registers.system_call());
        // Neither a thread that exits by itself nor a child of vfork takes the others with it.
        let ends_all = call != Some(libc::SYS_exit) && (process == program.space.process || program.space.threads == 1);
        let manner = if call == Some(libc::SYS_exit_group) { Manner::Willing } else { Manner::Killed };
        let departure = Departure::new(number, manner, registers, thread.last_signal).filter(|_| ends_all);
        let status = (stopped && !self.leaving).then(|| ptrace::getevent(tid).ok()).flatten();
        let stop =
            status.map(|status| ExitStop { ends_all, by_signal: ends_all && libc::WIFSIGNALED(status as c_int) });
        program.thread_left(number, departure, stop, &mut self.session);
        if program.space.threads == 0 {
            program.close(closing, &mut self.session);
            self.programs.remove(&id);
        }
    }

    pub(super) fn on_gone(&mut self, tid: Pid, exit: Exit) {
        // A thread that was killed as it called `exec` has ended under its leader's id, and we know it by its own.
        if self.threads.get(&tid).is_none_or(|thread| thread.id.process == tid)
            && let Some(renamed) = self.threads.values().find(|it| it.id.process == tid && it.id.tid != tid)
        {
            self.on_gone(renamed.id.tid, exit);
        }
        self.leave_program(tid, false);
        let process = self.threads.remove(&tid).map(|thread| thread.id.process);
        // The first thread is the last to be reported, unless it had ended before we came.
        let is_last = || tid == self.root || self.threads.values().all(|thread| thread.id.process != self.root);
        if self.leaving || process != Some(self.root) || !is_last() || std::mem::replace(&mut self.root_is_gone, true) {
            return;
        }
        self.session.run.exit = Some(exit);
        if self.options.runs_tests {
            self.kill_all();
        } else if !self.options.wait_for_children && !self.killing {
            self.session.run.left_running = self.processes().len();
            self.start_leaving();
        }
    }
}
