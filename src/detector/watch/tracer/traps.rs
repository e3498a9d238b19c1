//! Tells our traps from the program's signals, and hands each to its owner.

use std::ffi::c_int;

use nix::errno::Errno;

use super::thread::Thread;
use crate::detector::arch::{BREAKPOINT_SIGNAL_CODE, Registers, WATCHPOINT_SLOTS};
use crate::detector::target;
use crate::detector::trace::Watchpoints;
use crate::detector::watch::breakpoints::{Hit, Owner};
use crate::detector::watch::exit::{Departure, Manner};
use crate::detector::watch::filters::Trapped;
use crate::detector::watch::program::Program;
use crate::detector::watch::protocol::Stopped;
use crate::detector::watch::ptrace::remote_syscall::{Errand, Progress};
use crate::detector::watch::ptrace::sys::SignalInfo;
use crate::detector::watch::ptrace::syscalls;
use crate::detector::watch::races::Races;
use crate::detector::watch::session::Session;

/// What to do with a thread once its signal has been looked at.
pub enum Disposition {
    /// Resume it with this signal, or 0 for none.
    Resume(c_int),
    /// `Races` has it.
    Held,
}

/// A thread that has stopped for a signal, in a program that we watch.
pub struct Trap<'a, 'session> {
    pub thread: &'a mut Thread,
    pub program: &'a mut Program,
    pub session: &'a mut Session<'session>,
    /// `None` if races are not being looked for, or the process has no other thread.
    pub races: Option<&'a mut Races>,
}

impl Trap<'_, '_> {
    pub fn handle(mut self, signal: SignalInfo) -> Disposition {
        let tid = self.thread.id.tid;
        let Some(registers) = self.program.space.target.registers(tid) else {
            return Disposition::Resume(signal.number);
        };
        let is_ours = match (signal.number, signal.code) {
            (libc::SIGTRAP, BREAKPOINT_SIGNAL_CODE) => self.breakpoint(registers) || self.filter(registers),
            (libc::SIGSEGV | libc::SIGBUS, 1..) => self.fault_in_filter(registers),
            (libc::SIGTRAP, libc::TRAP_TRACE) => self.thread.passing.take().is_some(),
            (libc::SIGTRAP, libc::TRAP_HWBKPT) => {
                self.watchpoint(&registers);
                true
            }
            _ => false,
        };
        if !is_ours {
            let mut stop = Stopped { thread: self.thread.id, registers: &registers, races: None };
            self.program.tell_all(self.session, |protocol, context| protocol.signal(signal.number, &mut stop, context));
            return Disposition::Resume(signal.number);
        }
        if self.races.is_some_and(|races| races.is_holding(tid)) { Disposition::Held } else { Disposition::Resume(0) }
    }

    /// It returns false if the breakpoint is the program's own.
    fn breakpoint(&mut self, mut registers: Registers) -> bool {
        registers.rewind_to_breakpoint();
        let (here, space) = ((registers.pc(), registers.sp()), &self.program.space);
        let Some(hit) = space.breakpoints.hit(&*space.target, registers.pc()) else { return false };
        if let Hit::Live(owner) = hit
            && self.thread.passing.take() != Some(here)
        {
            self.arrive(owner, &registers);
        }
        let (space, arrived_with) = (&self.program.space, registers);
        self.thread.passing = (!space.breakpoints.emulate(&*space.target, &mut registers)).then_some(here);
        self.thread.last_breakpoint = Some((arrived_with, (registers.pc(), registers.sp())));
        target::set_registers(self.thread.id.tid, registers);
        true
    }

    fn arrive(&mut self, owner: Owner, registers: &Registers) {
        match owner {
            Owner::Loader { r_debug } => self.program.loader_called(self.thread.id.tid, r_debug, self.session),
            Owner::Exec if self.thread.id.process == self.program.space.process => {
                let number = self.thread.id.number;
                let departure = Departure::new(number, Manner::Willing, Some(*registers), self.thread.last_signal);
                self.program.exec_called(number, departure, self.session);
            }
            // A child of vfork leaves its parent's memory as it was.
            Owner::Exec => {}
            Owner::Harness => self.program.space.harness_called(registers),
            Owner::Protocol(index) => {
                self.program.check_traps(Some((index, registers.pc())), self.session);
                let mut stop = Stopped { thread: self.thread.id, registers, races: self.races.as_deref_mut() };
                self.program.tell(index, self.session, |protocol, context| protocol.breakpoint(&mut stop, context));
                self.program.watch_execs();
                self.arm();
            }
        }
    }

    /// It returns false if the breakpoint is not in a filter.
    fn filter(&mut self, registers: Registers) -> bool {
        if let Some((opening, registers)) = self.program.space.filters.opening(registers) {
            let stop = Stopped { thread: self.thread.id, registers: &registers, races: None };
            self.program.tell_all(self.session, |protocol, context| protocol.opening(&opening, &stop, context));
            return true;
        }
        match self.program.space.filters.trap(registers, &mut self.thread.resizing) {
            Some(Trapped::Freed(freed, registers)) => {
                self.program.check_traps(None, self.session);
                let mut stop =
                    Stopped { thread: self.thread.id, registers: &registers, races: self.races.as_deref_mut() };
                self.program.tell_all(self.session, |protocol, context| protocol.freed(&freed, &mut stop, context));
            }
            Some(Trapped::Resizing(registers)) => target::set_registers(self.thread.id.tid, registers),
            Some(Trapped::Nothing) => {}
            None => return false,
        }
        true
    }

    fn fault_in_filter(&mut self, mut registers: Registers) -> bool {
        let space = &self.program.space;
        let is_ours = space.filters.recover(&mut registers, &*space.target);
        if is_ours {
            target::set_registers(self.thread.id.tid, registers);
        }
        is_ours
    }

    /// Gives the protocols a last look at the thread.
    pub fn part(self) {
        if let Some(registers) = self.program.space.target.registers(self.thread.id.tid) {
            let registers = self.at_breakpoint(registers).unwrap_or(registers);
            let stop = Stopped { thread: self.thread.id, registers: &registers, races: None };
            self.program.tell_all(self.session, |protocol, context| protocol.parting(&stop, context));
        }
    }

    /// The registers to unwind from, for a thread that has not run since a breakpoint. If we have seen to that, it may
    /// be at another function's `ret`. If not, it is past an instruction that has not been run.
    fn at_breakpoint(&self, mut registers: Registers) -> Option<Registers> {
        if let Some((arrived_with, sent_to)) = self.thread.last_breakpoint
            && sent_to == (registers.pc(), registers.sp())
        {
            return Some(arrived_with);
        }
        registers.rewind_to_breakpoint();
        let hit = self.program.space.breakpoints.hit(&*self.program.space.target, registers.pc());
        matches!(hit, Some(Hit::Live(_))).then_some(registers)
    }

    /// Installs the free filters of the files that the thread has loaded, and says whether it must first run an errand.
    pub fn has_errand(&mut self) -> bool {
        let (tid, space) = (self.thread.id.tid, &mut self.program.space);
        while self.thread.errand.is_none()
            && let Some(call) = space.filters.install(tid, &*space.target)
        {
            self.thread.errand = space.system_call_instruction().and_then(|at| Errand::start(tid, &call, at));
            if self.thread.errand.is_none() {
                space.filters.mapped(tid, None);
            }
        }
        self.thread.errand.is_some()
    }

    /// The thread has stopped at a system call.
    pub fn system_call(&mut self) {
        let tid = self.thread.id.tid;
        if self.program.is_calling_exec(self.thread.id.number)
            && target::registers(tid).is_some_and(syscalls::has_left_exec)
        {
            self.program.exec_failed();
        }
        match self.thread.errand.take().map(|errand| errand.advance(tid)) {
            Some(Progress::Underway(errand)) => self.thread.errand = Some(errand),
            Some(Progress::Done(result)) => self.program.space.filters.mapped(tid, result),
            Some(Progress::Ready) | None => {}
        }
    }

    fn watchpoint(&mut self, registers: &Registers) {
        let Some(word) = self.thread.watchpoints.fired(self.thread.id.tid) else { return };
        self.session.run.races.watchpoints = Watchpoints::Working;
        let wanted = self.program.words_to_watch().find(|&(wanted, _)| wanted == word);
        // The library may have been unloaded since this thread was armed, and its memory reused.
        let Some((_, index)) = wanted else { return self.arm() };
        let mut stop = Stopped { thread: self.thread.id, registers, races: self.races.as_deref_mut() };
        self.program.tell(index, self.session, |protocol, context| protocol.watchpoint(word, &mut stop, context));
    }

    /// Gives the thread the watchpoints that it should have.
    ///
    /// This is done only when it has stopped anyway, so one that was running when a JIT was loaded gets its
    /// watchpoints at its first breakpoint.
    pub fn arm(&mut self) {
        let coverage = &mut self.session.run.races;
        let wanted =
            self.races.is_some() && !matches!(coverage.watchpoints, Watchpoints::TurnedOff | Watchpoints::Refused);
        let words = Vec::from_iter(wanted.then(|| self.program.words_to_watch()).into_iter().flatten());
        coverage.unwatched = coverage.unwatched.max(words.len().saturating_sub(WATCHPOINT_SLOTS));
        let words = words.into_iter().map(|(word, _)| word).take(WATCHPOINT_SLOTS);
        if self.thread.watchpoints.set(self.thread.id.tid, words.collect()).is_err_and(|error| error != Errno::ESRCH) {
            coverage.watchpoints = Watchpoints::Refused;
        }
    }
}
