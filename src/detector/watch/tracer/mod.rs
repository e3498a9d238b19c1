//! The one loop that waits, and that lets each stopped thread go on.

mod clone_exec_exit;
mod detach;
pub mod relay;
mod thread;
mod traps;

use std::collections::{BTreeSet, HashMap};
use std::ffi::c_int;
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::Pid;

use self::relay::Relay;
use self::thread::{ProgramId, Thread};
use self::traps::{Disposition, Trap};
use crate::detector::target;
use crate::detector::trace::{Manner, Run, Watchpoints};
use crate::detector::watch::harness::Lineage;
use crate::detector::watch::program::Program;
use crate::detector::watch::program::arrival::Visit;
use crate::detector::watch::protocol::{Closing, NewProtocols};
use crate::detector::watch::ptrace::ThreadId;
use crate::detector::watch::ptrace::restart;
use crate::detector::watch::ptrace::stops::Stops;
use crate::detector::watch::ptrace::sys::{self, Resume, SignalInfo, Signals, Stop};
use crate::detector::watch::races::Races;
use crate::detector::watch::session::Session;
use crate::detector::watch::{Error, Options};

/// However busy the program keeps us, timers and our own signals get a turn after this many stops.
const STOPS_PER_TURN: usize = 64;

/// A process that we have killed is waited for this long. It may be stuck closing a file whose server is gone.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

pub struct Tracer<'a> {
    options: &'a Options,
    protocols: NewProtocols,
    session: Session<'a>,
    root: Pid,
    root_is_suspended: bool,
    root_is_gone: bool,
    /// We are detaching: from what the program has left running, or from one that we have attached to.
    leaving: bool,
    /// The program's time limit, or once we are killing, the end of our wait for that to finish.
    time_is_up_at: Option<Instant>,
    /// Every process has been sent SIGKILL, and so must any that is born now.
    killing: bool,
    threads: HashMap<Pid, Thread>,
    /// New threads whose first stop came before their parent's report of them.
    unclaimed: HashMap<Pid, Stop>,
    programs: HashMap<ProgramId, Program>,
    threads_made: u32,
    programs_made: u64,
    races: Races,
    relay: Relay,
    stops: Stops,
}

impl<'a> Tracer<'a> {
    /// `root` is a child that has yet to call `exec`.
    pub fn of_child(root: Pid, options: &'a Options, protocols: NewProtocols, session: Session<'a>) -> Self {
        let mut tracer = Self::new(root, options, protocols, session);
        tracer
            .threads
            .insert(root, Thread::new(ThreadId { tid: root, process: root, number: 1 }, None, Lineage::ours()));
        tracer
    }

    /// Lets the threads of a process that has been attached to go on.
    pub fn of_visit(visit: Visit, options: &'a Options, protocols: NewProtocols, session: Session<'a>) -> Self {
        let Visit { frozen, threads, program } = visit;
        let mut tracer = Self::new(program.space.process, options, protocols, session);
        let program = Some(tracer.add_program(program));
        tracer.threads_made = threads.len() as u32;
        tracer.threads.extend(threads.into_iter().map(|id| (id.tid, Thread::new(id, program, Lineage::ours()))));
        frozen.keep().into_iter().for_each(|(tid, stop)| tracer.on_stop(tid, stop));
        tracer.session.observer.attached(tracer.root);
        tracer
    }

    fn new(root: Pid, options: &'a Options, protocols: NewProtocols, mut session: Session<'a>) -> Self {
        session.run.races.wanted = !options.race_budget.is_zero();
        if !options.watchpoints {
            session.run.races.watchpoints = Watchpoints::TurnedOff;
        }
        Self {
            options,
            protocols,
            session,
            root,
            root_is_suspended: false,
            root_is_gone: false,
            leaving: false,
            time_is_up_at: options.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            killing: false,
            threads: HashMap::new(),
            unclaimed: HashMap::new(),
            programs: HashMap::new(),
            threads_made: 1,
            programs_made: 0,
            races: Races::new(options.race_budget),
            relay: Relay::default(),
            stops: Stops::default(),
        }
    }

    pub fn run(mut self, signals: &Signals) -> Result<Run, Error> {
        while !self.is_done() {
            let (turn_began, mut idle) = (Instant::now(), false);
            if self.relay.awaits_copy() {
                self.stops.hurry();
            }
            for _ in 0..STOPS_PER_TURN {
                match self.stops.next(self.threads.len()) {
                    Ok(Some((tid, stop))) => self.on_stop(tid, stop),
                    Err(error) if !self.is_done() => return Err(Error::while_trying_to("wait for the program")(error)),
                    _ => {
                        idle = true;
                        break;
                    }
                }
            }
            self.on_time();
            if self.relay.deadline().is_some_and(|due| due <= turn_began) {
                self.relay_signals(signals, turn_began);
                // That may have taken the SIGCHLD that was to wake us.
                continue;
            }
            if self.root_is_suspended && idle && self.relay.join_suspension(signals) {
                // If our SIGCONT were read after the program had run, it would cancel the program's next suspension.
                self.read_own_signals(signals);
                continue;
            }
            let deadlines = [self.races.deadline(), self.relay.deadline(), self.stops.deadline(), self.time_is_up_at];
            let deadline = deadlines.into_iter().flatten().min();
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if let Some(signal) = signals.wait(if idle && !self.is_done() { timeout } else { Some(Duration::ZERO) }) {
                self.on_own_signal(signal);
            }
        }
        let closing = if self.session.is_leaving { Closing::Ended } else { Closing::Abandoned };
        for program in self.programs.values_mut() {
            program.close(closing, &mut self.session);
        }
        Ok(self.session.run)
    }

    /// Passes on the signals that the program had not got by itself when we began to look at its stops.
    fn relay_signals(&mut self, signals: &Signals, turn_began: Instant) {
        self.read_own_signals(signals);
        for signal in self.relay.settle(turn_began) {
            let processes = if self.root_is_gone { self.processes() } else { vec![self.root] };
            processes.into_iter().for_each(|process| sys::kill(process, signal));
        }
    }

    fn read_own_signals(&mut self, signals: &Signals) {
        while let Some(signal) = signals.wait(Some(Duration::ZERO)) {
            self.on_own_signal(signal);
        }
    }

    fn on_own_signal(&mut self, signal: SignalInfo) {
        if signal.number == libc::SIGCHLD {
            return self.stops.expect(Pid::from_raw(signal.sender));
        }
        let from_inside = self.threads.values().any(|thread| thread.id.process.as_raw() == signal.sender);
        if self.is_attached() || (self.options.runs_tests && signal.number == libc::SIGTERM && !from_inside) {
            self.time_is_up_at = Some(Instant::now());
        } else {
            self.relay.we_received(signal, from_inside);
        }
    }

    fn is_attached(&self) -> bool {
        self.session.run.manner == Manner::Attached
    }

    fn is_done(&self) -> bool {
        if self.killing && self.time_is_up_at.is_some() {
            // After its exit stop, a process still holds the locks and ports that the next run may need.
            return self.threads.is_empty();
        }
        // A leader that has exited reports nothing more while the threads that we let go of are alive.
        (self.root_is_gone || self.leaving) && self.threads.values().all(|thread| thread.exiting)
    }

    fn processes(&self) -> Vec<Pid> {
        let live = self.threads.values().filter(|thread| !thread.exiting);
        live.map(|thread| thread.id.process).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn on_time(&mut self) {
        let now = Instant::now();
        for tid in self.races.release(Some(now), &mut self.session.run.races) {
            self.resume(tid, 0);
        }
        if self.time_is_up_at.take_if(|&mut due| due <= now).is_some() && !self.killing {
            self.session.run.timed_out = !self.is_attached();
            if self.is_attached() { self.start_leaving() } else { self.kill_all() }
        }
    }

    fn kill_all(&mut self) {
        (self.killing, self.time_is_up_at) = (true, Some(Instant::now() + TIME_TO_DIE));
        // A leader that has exited counts too, since it is not gone while a thread that cannot be traced lives.
        let processes: BTreeSet<_> = self.threads.values().map(|thread| thread.id.process).collect();
        processes.into_iter().for_each(|process| sys::kill(process, libc::SIGKILL));
    }

    fn on_stop(&mut self, tid: Pid, stop: Stop) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            self.unclaimed.remove(&tid);
            match stop {
                // A thread that calls `exec` takes its leader's id, also if we have let that go or never knew it.
                Stop::Exec => self.on_exec(tid),
                Stop::Gone(exit) => self.on_gone(tid, exit),
                // Its parent was killed with it and will never claim it, and the process cannot end until it does.
                Stop::Exiting => sys::resume(tid, Resume::Continue, 0),
                _ => drop(self.unclaimed.insert(tid, stop)),
            }
            return;
        };
        self.races.forget(tid);
        let stepped = std::mem::take(&mut thread.stepping);
        if let Some((at, _)) = thread.passing.filter(|_| stepped)
            && let Some(Program { space, .. }) = thread.program.and_then(|id| self.programs.get_mut(&id))
        {
            space.target.stopped(tid);
            space.breakpoints.set_lifted(&*space.target, at, false);
        }
        if thread.id.process == self.root {
            self.root_is_suspended = stop == Stop::Suspended;
        }

        match stop {
            Stop::Signal(signal) => self.on_signal(tid, signal),
            Stop::Suspended if !self.leaving => sys::resume(tid, Resume::Listen, 0),
            Stop::Suspended | Stop::Paused => {
                if self.leaving {
                    restart::hide_interruption(tid);
                }
                self.arm(tid);
                self.resume(tid, 0);
            }
            Stop::SystemCall => {
                thread.restart.system_call(tid);
                if let Some(mut trap) = self.trap(tid) {
                    trap.system_call();
                }
                if self.leaving {
                    // This stop has taken the place of the one in which an interrupted call can be restarted.
                    let _ = ptrace::interrupt(tid);
                    return self.proceed(tid, 0);
                }
                self.resume(tid, 0);
            }
            Stop::Spawned => self.on_spawn(tid),
            Stop::Exec => self.on_exec(tid),
            Stop::Exiting => {
                self.claim_orphan(tid);
                self.trap(tid).into_iter().for_each(Trap::part);
                self.leave_program(tid, true);
                self.threads.entry(tid).and_modify(|thread| thread.exiting = true);
                sys::resume(tid, Resume::Continue, 0);
            }
            Stop::Gone(exit) => self.on_gone(tid, exit),
        }
    }

    fn trap(&mut self, tid: Pid) -> Option<Trap<'_, 'a>> {
        let thread = self.threads.get_mut(&tid)?;
        let program = self.programs.get_mut(&thread.program?)?;
        program.space.target.stopped(tid);
        let may_race = !self.options.race_budget.is_zero() && !self.leaving && program.space.threads > 1;
        Some(Trap { thread, program, session: &mut self.session, races: may_race.then_some(&mut self.races) })
    }

    fn arm(&mut self, tid: Pid) {
        if let Some(mut trap) = self.trap(tid) {
            trap.arm();
        }
    }

    fn on_signal(&mut self, tid: Pid, signal: c_int) {
        let Some(info) = sys::signal_info(tid) else { return };
        let disposition = self.trap(tid).map_or(Disposition::Resume(signal), |trap| trap.handle(info));
        let Disposition::Resume(signal) = disposition else { return };
        if let Some(thread) = self.threads.get_mut(&tid).filter(|_| signal != 0) {
            if thread.id.process == self.root {
                self.relay.program_received(info, self.root);
            }
            thread.last_signal = Some(signal);
            thread.restart.signalled(tid, signal);
        }
        self.resume(tid, signal);
    }

    /// Lets a stopped thread go on, or go for good if we are leaving.
    fn resume(&mut self, tid: Pid, signal: c_int) {
        if self.leaving && self.let_go(tid, signal) {
            return;
        }
        self.proceed(tid, signal);
    }

    fn proceed(&mut self, tid: Pid, signal: c_int) {
        let follows_calls = self.threads.get(&tid).is_some_and(|thread| thread.restart.follows_calls())
            || self.trap(tid).is_some_and(|trap| trap.program.is_calling_exec(trap.thread.id.number));
        if self.trap(tid).is_some_and(|mut trap| trap.has_errand()) {
            return sys::resume(tid, Resume::ToSystemCall, signal);
        }
        let mut how = if follows_calls { Resume::ToSystemCall } else { Resume::Continue };
        // A signal's handler runs first. The thread then comes back to the breakpoint, and steps from there.
        if let Some(Trap { thread, program: Program { space, .. }, .. }) = self.trap(tid).filter(|_| signal == 0)
            && let Some((at, _)) = thread.passing
            && target::registers(tid).is_some_and(|registers| registers.pc() == at)
        {
            if !space.breakpoints.set_lifted(&*space.target, at, true) {
                // It would otherwise run into the breakpoint for ever.
                return sys::resume(tid, how, libc::SIGTRAP);
            }
            (thread.stepping, how) = (true, Resume::Step);
        }
        sys::resume(tid, how, signal);
    }
}
