//! The births and deaths of threads and processes.

use std::ffi::c_int;

use nix::sys::ptrace;
use nix::unistd::Pid;
use procfs::process::Process;

use super::state::{Phase, ThreadState};
use super::thread::{ProgramId, Thread};
use super::{Root, Tracer, privileges};
use crate::detector::arch::Registers;
use crate::detector::target::{LiveProcess, Target};
use crate::detector::trace::{BlindSpot, Exit};
use crate::detector::watch::exit::{Departure, ExitStop, Manner};
use crate::detector::watch::harness::Lineage;
use crate::detector::watch::program::Program;
use crate::detector::watch::protocol::{Closing, Stopped};
use crate::detector::watch::ptrace::{ThreadId, remote_syscall, signals, sys, syscalls};
use crate::detector::watch::space::Space;

impl Tracer<'_> {
    pub(super) fn add_program(&mut self, program: Program) -> ProgramId {
        self.programs_made += 1;
        self.next_round = self.next_round.into_iter().chain([program.sampling.due()]).min();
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
    fn claim_orphan(&mut self, tid: Pid, registers: &Registers) {
        let Some(result) = syscalls::process_made(tid, registers) else { return };
        // The result is an id in the thread's own PID namespace. The list has our ids, but no child of `CLONE_PARENT`.
        let listed = Process::new(tid.as_raw()).and_then(|process| process.task_from_tid(tid.as_raw())?.children());
        let mut children = listed.into_iter().flatten().map(|id| Pid::from_raw(id.cast_signed())).chain([result]);
        if let Some(child) = children.find(|&child| !self.threads.contains_key(&child) && sys::is_traced(child)) {
            self.add_child(tid, child);
            self.catch_up_with(child);
        }
    }

    fn add_child(&mut self, tid: Pid, child: Pid) {
        let &Thread { id: thread @ ThreadId { process, number, .. }, program, is_released, ref lineage, .. } =
            &self.threads[&tid];
        let (registers, mut lineage) = (Registers::of_thread(tid), lineage.clone());
        let memory = program.and_then(|id| self.programs.get(&id)).map(|program| &*program.space.target);
        let memory = memory.inspect(|memory| memory.stopped(tid));
        let flags = registers.map_or(0, |registers| syscalls::clone_flags(tid, &registers, memory));
        let parent_process = process;
        let process = if flags & libc::CLONE_THREAD != 0 { process } else { child };
        self.threads_made += 1;
        let id = ThreadId { tid: child, process, number: self.threads_made };

        let mut parent = program.and_then(|id| self.programs.get_mut(&id));
        if let (Some(Program { space, .. }), Some(registers)) = (&mut parent, &registers) {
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
                // Some ways of writing to the child work only once it has stopped.
                if !self.unclaimed.contains_key(&child) && sys::await_stop(child).is_some() {
                    self.unclaimed.extend(sys::take(child).ok().flatten().map(|stop| (child, stop)));
                }
                let opened = privileges::Opened::if_undumpable(child, &parent.space);
                let copy = parent.fork(forker, child, lineage.clone(), &mut self.session);
                drop(opened);
                Some(self.add_program(copy))
            }
            None => None,
        };
        let parent = (process == child).then_some(tid);
        self.threads.insert(child, Thread { is_released, parent, ..Thread::new(id, program, lineage) });
        if process == child
            && let Some(&action) = self.sigtraps.get(&parent_process)
        {
            self.sigtraps.insert(child, action);
        }
        self.session.observer.birth(number, self.threads_made);
        if matches!(self.phase, Phase::Killing { .. }) {
            signals::kill(process, libc::SIGKILL);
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
        self.leave_program(leader, None);
        self.leave_program(caller, None);
        let parent = self.threads.get(&leader).and_then(|old| old.parent);
        let old = self.threads.remove(&caller);
        let (number, lineage, is_released) =
            old.map(|it| (it.id.number, it.lineage, it.is_released)).unwrap_or_default();
        let id = ThreadId { tid: leader, process: leader, number };
        let mut thread = Thread { stop: sys::Stop::Exec, is_released, parent, ..Thread::new(id, None, lineage) };

        let (is_first, target) = (self.programs_made == 0, LiveProcess::new(leader));
        thread.is_released = is_released || !is_first && self.is_skipped(leader, &target);
        // A program that we do not watch must get its privileges too.
        if (!thread.is_released && self.phase != Phase::Detaching) || privileges::are_withheld(leader) {
            remote_syscall::finish_own_call(leader);
            // `stress` hears from the harness itself which test is running.
            let lineage =
                if self.options.runs_tests { Lineage::default() } else { thread.lineage.after_exec(leader, &target) };
            let space = Space::new(leader, Box::new(target), lineage, false);
            let space = space.journalled_in(self.session.journal.as_ref());
            let mut program = Program::new(space, leader, (self.protocols)(leader), &mut self.session);
            self.session.run.is_write_refused |= is_first && program.is_write_refused;
            if let Some(path) = privileges::exec_again_if_withheld(leader, &program.space) {
                self.session.run.unchecked.within(&path.display()).add(BlindSpot::Privileged, 1);
                program.close(Closing::Abandoned, &mut self.session);
                thread.is_released = true;
            }
            thread.program = Some(self.add_program(program));
        }
        if is_first {
            self.session.observer.started();
        }
        self.threads.insert(leader, thread);
        self.learn_sigtrap(leader);
        self.resume(leader, 0);
    }

    /// Whether the user has asked for the program that `tid` has just started not to be watched.
    fn is_skipped(&mut self, tid: Pid, target: &dyn Target) -> bool {
        let Some(skips) = &self.options.skips else { return false };
        // A script's executable is its interpreter.
        let mut names = target.path_given_to_exec(tid).map(|(_, path)| path).into_iter().chain(target.executable(tid));
        let Some(name) = names.find(|name| skips(name)).filter(|_| tid != self.root) else { return false };
        self.session.run.skipped.insert(name.display().to_string());
        true
    }

    pub(super) fn on_exit_stop(&mut self, tid: Pid) {
        let registers = Registers::of_thread(tid);
        if let Some(registers) = &registers {
            self.claim_orphan(tid, registers);
        }
        if let Some(trap) = self.trap(tid) {
            trap.part();
        }
        self.leave_program(tid, registers);
        self.threads.entry(tid).and_modify(|thread| thread.state = ThreadState::Exiting);
        self.resume(tid, 0);
    }

    /// Takes a thread out of its address space. It has `registers` if it is at its exit stop, with its memory intact.
    pub(super) fn leave_program(&mut self, tid: Pid, registers: Option<Registers>) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(id) = thread.program.take() else { return };
        let Some(program) = self.programs.get_mut(&id) else { return };
        let ThreadId { process, number, .. } = thread.id;
        let call = registers.and_then(|registers| registers.system_call());
        // Neither a thread that exits by itself nor a child of vfork takes the others with it.
        let ends_all = call != Some(libc::SYS_exit) && (process == program.space.process || program.space.threads == 1);
        let manner = if call == Some(libc::SYS_exit_group) { Manner::Willing } else { Manner::Killed };
        let departure = Departure::new(number, manner, registers, thread.last_signal).filter(|_| ends_all);
        let is_watched = self.phase != Phase::Detaching && !thread.is_released;
        let status = (registers.is_some() && is_watched).then(|| ptrace::getevent(tid).ok()).flatten();
        let stop =
            status.map(|status| ExitStop { ends_all, by_signal: ends_all && libc::WIFSIGNALED(status as c_int) });
        program.thread_left(number, departure, stop, &mut self.session);
        if program.space.threads == 0 {
            program.close(program.closing, &mut self.session);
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
        self.leave_program(tid, None);
        self.sigtraps.remove(&tid);
        let process = self.threads.remove(&tid).map_or(tid, |thread| thread.id.process);
        // The first thread is the last to be reported, unless it had ended before we came.
        let is_last = process == self.root && (tid == self.root || !self.has_threads_of(self.root));
        if self.phase == Phase::Detaching
            || !is_last
            || std::mem::replace(&mut self.root_state, Root::Gone) == Root::Gone
        {
            return;
        }
        self.session.run.exit = Some(exit);
        if self.options.runs_tests {
            self.kill_all();
        } else if !self.options.wait_for_children && self.phase == Phase::Watching {
            let left = self.processes(|thread| !thread.is_exiting() && !thread.is_released);
            self.session.run.left_running = left.len();
            self.session.run.outliving = left.into_iter().filter_map(crate::detector::target::program_name).collect();
            self.start_detaching();
        }
    }
}
