//! Tells our traps from the program's signals, and hands each to its owner.

use nix::errno::Errno;
use nix::unistd::Pid;

use super::state::ThreadState;
use super::thread::{Awaited, Thread};
use crate::detector::arch::{BREAKPOINT_SIGNAL_CODE, Registers, WATCHPOINT_SLOTS, Watch};
use crate::detector::trace::{Address, Watchpoints};
use crate::detector::watch::breakpoints::{Hit, Owner};
use crate::detector::watch::exit::{Departure, Manner};
use crate::detector::watch::filters::{Trapped, TrappedCall};
use crate::detector::watch::program::Program;
use crate::detector::watch::protocol::Stopped;
use crate::detector::watch::ptrace::signals::SignalInfo;
use crate::detector::watch::races::Races;
use crate::detector::watch::session::Session;

/// What a signal has turned out to be.
pub enum Cause {
    ProgramsOwn,
    OurTrap,
    /// It is a trap in a call that is about to give this thread a tracer.
    Tracing(Pid),
}

/// A thread that has stopped for a signal, in a program that we watch.
pub struct Trap<'a, 'session> {
    pub thread: &'a mut Thread,
    pub program: &'a mut Program,
    pub session: &'a mut Session<'session>,
    /// `None` if races are not being looked for, or the process has no other thread.
    pub races: Option<&'a mut Races>,
    /// It is not about to be let go.
    pub is_watched: bool,
}

impl Trap<'_, '_> {
    pub fn handle(mut self, signal: SignalInfo) -> Cause {
        let tid = self.thread.id.tid;
        let Some(registers) = self.program.space.target.registers(tid) else { return Cause::ProgramsOwn };
        let cause = match (signal.number, signal.code) {
            (libc::SIGTRAP, BREAKPOINT_SIGNAL_CODE) => self
                .breakpoint(registers)
                .or_else(|| self.call_filter(registers))
                .or_else(|| self.free_filter(registers)),
            (libc::SIGSEGV | libc::SIGBUS, 1..) => self.fault_in_filter(registers),
            (libc::SIGTRAP, libc::TRAP_TRACE) => self.step_ended(&registers),
            (libc::SIGTRAP, libc::TRAP_HWBKPT) => {
                self.watchpoint(Address(signal.address), &registers);
                Some(Cause::OurTrap)
            }
            _ => None,
        };
        if cause.is_none() {
            let mut stop = Stopped { thread: self.thread.id, registers: &registers, races: None };
            self.program.tell_all(self.session, |protocol, context| protocol.signal(signal.number, &mut stop, context));
        } else if self.races.is_some_and(|races| races.is_holding(tid)) {
            self.thread.hold();
        }
        cause.unwrap_or(Cause::ProgramsOwn)
    }

    /// This and the next three return `None` if the trap is not theirs.
    fn breakpoint(&mut self, mut registers: Registers) -> Option<Cause> {
        registers.rewind_to_breakpoint();
        let (here, space, mut cause) = ((registers.pc(), registers.sp()), &self.program.space, Cause::OurTrap);
        if let Hit::Live(owners) = space.breakpoints.hit(&*space.target, registers.pc())?
            && self.thread.reported.take() != Some(here)
        {
            for owner in owners {
                cause = self.arrive(owner, &registers).unwrap_or(cause);
            }
        }
        let (space, arrived_with) = (&self.program.space, registers);
        self.thread.reset();
        if !space.breakpoints.emulate(&*space.target, &mut registers) {
            (self.thread.state, self.thread.reported) = (ThreadState::AtBreakpoint(here.0), Some(here));
        }
        self.thread.last_breakpoint = Some((arrived_with, (registers.pc(), registers.sp())));
        registers.give_to(self.thread.id.tid);
        Some(cause)
    }

    fn arrive(&mut self, owner: Owner, registers: &Registers) -> Option<Cause> {
        let tid = self.thread.id.tid;
        match owner {
            Owner::Loader { r_debug } => self.program.loader_called(tid, r_debug, self.session),
            Owner::Exec if self.thread.id.process == self.program.space.process => {
                let number = self.thread.id.number;
                let departure = Departure::new(number, Manner::Willing, Some(*registers), self.thread.last_signal);
                self.program.exec_called(number, departure, self.session);
                self.thread.await_call(Awaited::Exec);
            }
            // A child of vfork leaves its parent's memory as it was.
            Owner::Exec | Owner::Predecessor => {}
            Owner::Ptrace => return self.ptrace_called(registers.arguments()[0], registers.arguments()[1]),
            Owner::LeakCheck => self.thread.await_call(Awaited::LeakCheck(registers.sp())),
            Owner::Exit => self.thread.await_call(Awaited::Exit),
            Owner::Harness => self.program.space.harness_called(registers),
            Owner::Protocol(index) => {
                self.program.check_traps(Some((index, registers.pc())), self.session);
                let mut stop = Stopped { thread: self.thread.id, registers, races: self.races.as_deref_mut() };
                self.program.tell(index, self.session, |protocol, context| protocol.breakpoint(&mut stop, context));
                self.program.install_filters(tid, self.session);
                self.program.watch_execs();
                self.arm();
            }
        }
        None
    }

    fn ptrace_called(&self, request: u64, target: u64) -> Option<Cause> {
        match request as u32 {
            libc::PTRACE_TRACEME => Some(Cause::Tracing(self.thread.id.tid)),
            libc::PTRACE_ATTACH | libc::PTRACE_SEIZE => Some(Cause::Tracing(Pid::from_raw(target as i32))),
            _ => None,
        }
    }

    fn skip_trap(&self, registers: Registers) {
        if let Some(registers) = registers.past_breakpoint() {
            registers.give_to(self.thread.id.tid);
        }
    }

    fn call_filter(&mut self, trapped: Registers) -> Option<Cause> {
        let (call, registers) = self.program.space.filters.trapped_call(trapped)?;
        self.skip_trap(trapped);
        let stop = Stopped { thread: self.thread.id, registers: &registers, races: None };
        match call {
            TrappedCall::Open(opening) => {
                self.program.tell_all(self.session, |protocol, context| protocol.opening(&opening, &stop, context));
            }
            TrappedCall::Use(how) => {
                self.program.tell_all(self.session, |protocol, context| protocol.using(how, &stop, context))
            }
            TrappedCall::Sigaction => {
                self.thread.await_call(Awaited::Sigaction);
                self.thread.reset();
            }
            TrappedCall::Ptrace { request, target } => {
                return self.ptrace_called(request, target).or(Some(Cause::OurTrap));
            }
        }
        self.program.watch_execs();
        self.program.watch_descriptors();
        Some(Cause::OurTrap)
    }

    fn free_filter(&mut self, registers: Registers) -> Option<Cause> {
        let trapped = self.program.space.filters.trap(registers, &mut self.thread.resizing)?;
        self.skip_trap(registers);
        match trapped {
            Trapped::Freed(freed, registers) => {
                self.program.check_traps(None, self.session);
                let mut stop =
                    Stopped { thread: self.thread.id, registers: &registers, races: self.races.as_deref_mut() };
                self.program.tell_all(self.session, |protocol, context| protocol.freed(&freed, &mut stop, context));
            }
            Trapped::Resizing(registers) => registers.give_to(self.thread.id.tid),
            Trapped::Nothing => {}
        }
        Some(Cause::OurTrap)
    }

    fn fault_in_filter(&mut self, mut registers: Registers) -> Option<Cause> {
        let space = &self.program.space;
        if !space.filters.recover(&mut registers, &*space.target) {
            return None;
        }
        registers.give_to(self.thread.id.tid);
        Some(Cause::OurTrap)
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

    fn step_ended(&mut self, registers: &Registers) -> Option<Cause> {
        let (at_watchpoint, at_breakpoint) = (self.thread.watchpoints.stepped(), self.thread.reported.take());
        if let Some(Some(store)) = at_watchpoint {
            self.tell_of(store, registers);
        }
        (at_watchpoint.is_some() || at_breakpoint.is_some()).then_some(Cause::OurTrap)
    }

    fn watchpoint(&mut self, address: Address, registers: &Registers) {
        let tid = self.thread.id.tid;
        if let Some(watch) = self.thread.watchpoints.fired(tid, address, registers) {
            self.tell_of(watch, registers);
        }
        if self.thread.watchpoints.make_way(tid, registers, &|at| self.program.space.target.pointer(at)) {
            self.thread.state = ThreadState::AtWatchpoint;
        }
    }

    fn tell_of(&mut self, watch: Watch, registers: &Registers) {
        if let Watch::Store(_) = watch {
            self.session.run.races.watchpoints = Watchpoints::Working;
        }
        // The library may have been unloaded since this thread was armed, and its memory reused.
        let wanted = self.program.watches().find(|&(wanted, _)| wanted == watch);
        if let Some((_, index)) = wanted {
            let mut stop = Stopped { thread: self.thread.id, registers, races: self.races.as_deref_mut() };
            self.program.tell(index, self.session, |protocol, context| protocol.watchpoint(watch, &mut stop, context));
        }
        if wanted.is_none() || matches!(watch, Watch::Run(_)) {
            self.arm();
        }
    }

    /// Gives the thread the watchpoints that it should have.
    ///
    /// This is done only when it has stopped anyway, so one that was running when a JIT was loaded gets its
    /// watchpoints at its first breakpoint.
    pub fn arm(&mut self) {
        let coverage = &mut self.session.run.races;
        let mut watches = Vec::new();
        if self.is_watched && coverage.watchpoints.may_work() {
            watches.extend(self.program.watches().map(|(watch, _)| watch));
        }
        // Stores are watched only to prove races.
        watches.retain(|watch| self.races.is_some() || matches!(watch, Watch::Run(_)));
        let stores = watches.iter().filter(|watch| matches!(watch, Watch::Store(_))).count();
        coverage.unwatched = coverage.unwatched.max(stores.saturating_sub(WATCHPOINT_SLOTS));
        watches.truncate(WATCHPOINT_SLOTS);
        if self.thread.watchpoints.set(self.thread.id.tid, watches).is_err_and(|error| error != Errno::ESRCH) {
            coverage.watchpoints = Watchpoints::Refused;
        }
    }
}
