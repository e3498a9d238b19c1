//! The one loop that waits, and that lets each stopped thread go on. `docs/tracer.md` describes its states.

mod clone_exec_exit;
mod detach;
pub mod link;
mod own_signals;
mod privileges;
mod relay;
mod samples;
mod sigchld;
mod sigtrap;
mod state;
mod stops;
mod thread;
mod traps;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use self::detach::NextTracer;
pub use self::detach::UndetachedThreads;
use self::link::Link;
use self::relay::Relay;
use self::state::Phase;
use self::thread::{ProgramId, Thread};
use super::error::Error;
use super::harness::Lineage;
use super::options::Options;
use super::program::Program;
use super::program::arrival::Visit;
use super::protocol::NewProtocols;
use super::ptrace::ThreadId;
use super::ptrace::signals::{self, Signals};
use super::ptrace::stops::Stops;
use super::ptrace::sys::{self, Stop};
use super::races::Races;
use super::session::Session;
use crate::detector::trace::{Manner, Run, Watchpoints};

/// However busy the program keeps us, timers and our own signals get a turn after this many stops.
const STOPS_PER_TURN: usize = 64;

/// A process that we have killed is waited for this long. It may be stuck closing a file whose server is gone.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// How the process stands that we have started or attached to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Root {
    Running,
    /// It has sent itself SIGTSTP, as a program does that reads Ctrl-Z as a key.
    SuspendingItself,
    Suspended,
    Gone,
}

pub struct Tracer<'a> {
    options: &'a Options,
    protocols: NewProtocols,
    session: Session<'a>,
    /// The way to the supervisor, if there is one.
    link: Option<Link>,
    phase: Phase,
    time_limit: Option<Instant>,
    /// When some program is next to be sampled.
    next_round: Option<Instant>,
    root: Pid,
    root_state: Root,
    threads: HashMap<Pid, Thread>,
    /// New threads whose first stop came before their parent's report of them.
    unclaimed: HashMap<Pid, Stop>,
    programs: HashMap<ProgramId, Program>,
    threads_made: u32,
    programs_made: u64,
    /// What SIGTRAP does in the processes where that is not the default.
    sigtraps: HashMap<Pid, sigtrap::Action>,
    next_tracers: Vec<NextTracer>,
    /// The processes that a run of tests has let go and must still kill, each with its start time.
    released: HashSet<(Pid, u64)>,
    races: Races,
    relay: Relay,
    stops: Stops,
}

impl<'a> Tracer<'a> {
    pub fn new(options: &'a Options, protocols: NewProtocols, mut session: Session<'a>, link: Option<Link>) -> Self {
        session.run.races.wanted = !options.race_budget.is_zero();
        if !options.watchpoints {
            session.run.races.watchpoints = Watchpoints::TurnedOff;
        }
        Self {
            options,
            protocols,
            session,
            link,
            phase: Phase::Watching,
            time_limit: options.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            next_round: None,
            root: Pid::this(),
            root_state: Root::Running,
            threads: HashMap::new(),
            unclaimed: HashMap::new(),
            programs: HashMap::new(),
            threads_made: 0,
            programs_made: 0,
            sigtraps: HashMap::new(),
            next_tracers: Vec::new(),
            released: HashSet::new(),
            races: Races::new(options.race_budget),
            relay: Relay::default(),
            stops: Stops::default(),
        }
    }

    /// `child` has yet to call `exec`.
    pub fn follow_child(&mut self, child: Pid) {
        (self.root, self.threads_made) = (child, 1);
        self.threads
            .insert(child, Thread::new(ThreadId { tid: child, process: child, number: 1 }, None, Lineage::ours()));
    }

    /// Lets the threads of a process that has been stopped go on. Unless it is being attached to, they are let go.
    pub fn follow_visit(&mut self, Visit { frozen, threads, program }: Visit) {
        (self.root, self.threads_made) = (program.space.process, threads.len() as u32);
        let program = Some(self.add_program(program));
        self.threads.extend(threads.into_iter().map(|id| (id.tid, Thread::new(id, program, Lineage::ours()))));
        let stops = frozen.keep();
        if self.session.run.manner != Manner::Attached {
            self.phase = Phase::Detaching;
        }
        let mut is_sigtrap_known = self.phase == Phase::Detaching;
        for (tid, stop) in stops {
            // A thread that has stopped for a signal would lose that if it made a call for us.
            if stop == Stop::Paused && !std::mem::replace(&mut is_sigtrap_known, true) {
                self.learn_sigtrap(tid);
            }
            self.on_stop(tid, stop);
        }
        if self.phase == Phase::Watching {
            self.session.observer.attached(self.root);
        }
    }

    /// Stays until every thread can be let go. `stragglers` are those of an earlier tracer.
    pub fn see_off(mut self, stragglers: Option<UndetachedThreads>, signals: &Signals) -> Result<(), Error> {
        if let Some(UndetachedThreads { threads, programs }) = stragglers {
            self.programs_made = programs.keys().map(|id| id.0).max().unwrap_or(1);
            (self.threads, self.programs, self.phase) = (threads, programs, Phase::Detaching);
        }
        self.run_until(|tracer| tracer.threads.values().all(Thread::is_exiting), signals)
    }

    pub fn run(mut self, signals: &Signals) -> Result<(Run, Option<UndetachedThreads>), Error> {
        self.run_until(Self::is_done, signals)?;
        for program in self.programs.values_mut() {
            program.close(program.closing, &mut self.session);
        }
        let has_stragglers = self.phase == Phase::Detaching && !self.threads.values().all(Thread::is_exiting);
        Ok((
            self.session.run,
            has_stragglers.then_some(UndetachedThreads { threads: self.threads, programs: self.programs }),
        ))
    }

    fn is_done(&self) -> bool {
        // A leader that has exited reports nothing more while the threads that we let go of are alive.
        let all_are_exiting = || self.threads.values().all(Thread::is_exiting);
        match self.phase {
            Phase::Detaching => self.threads.values().all(|thread| thread.is_exiting() || self.is_straggling(thread)),
            _ if self.root_state != Root::Gone => false,
            Phase::Watching => all_are_exiting(),
            // After its exit stop, a process still holds the locks and ports that the next run may need.
            Phase::Killing { deadline } => self.threads.is_empty() || (deadline <= Instant::now() && all_are_exiting()),
        }
    }

    fn run_until(&mut self, is_done: fn(&Self) -> bool, signals: &Signals) -> Result<(), Error> {
        while !is_done(self) {
            let turn_began = Instant::now();
            let is_idle = match self.take_stops() {
                Ok(is_idle) => is_idle,
                Err(_) if is_done(self) => break,
                Err(error) => return Err(Error::while_trying_to("wait for the program")(error)),
            };
            self.on_time();
            if self.relay.deadline().is_some_and(|due| due <= turn_began) {
                self.relay_signals(signals, turn_began);
                // That may have taken the SIGCHLD that was to wake us.
                continue;
            }
            let timeout = self.deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if let Some(signal) = signals.wait(if is_idle && !is_done(self) { timeout } else { Some(Duration::ZERO) }) {
                self.on_own_signal(signal);
            }
        }
        Ok(())
    }

    /// Deals with one turn's stops, and says whether those were all.
    fn take_stops(&mut self) -> std::io::Result<bool> {
        if self.relay.awaits_copy() {
            self.stops.hurry();
        }
        for _ in 0..STOPS_PER_TURN {
            match self.stops.next(self.threads.len())? {
                Some((tid, Stop::Gone(_))) => self.reap(tid),
                Some((tid, _)) => {
                    if let Ok(Some(stop)) = sys::take(tid) {
                        self.on_stop(tid, stop);
                    }
                }
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    fn deadline(&self) -> Option<Instant> {
        let killing = match self.phase {
            Phase::Killing { deadline } if deadline > Instant::now() => Some(deadline),
            _ => None,
        };
        let deadlines = [self.races.deadline(), self.relay.deadline(), self.stops.deadline(), self.next_sample()];
        deadlines
            .into_iter()
            .chain([self.time_limit, killing])
            .flatten()
            .chain(self.next_tracers.iter().map(|next| next.deadline))
            .min()
    }

    fn on_time(&mut self) {
        let now = Instant::now();
        for tid in self.races.release(now, &mut self.session.run.races) {
            self.end_hold(tid);
        }
        self.admit_next_tracers(now);
        self.sample_if_due(now);
        if self.time_limit.take_if(|&mut due| due <= now).is_some() && self.phase == Phase::Watching {
            if self.session.run.manner == Manner::Attached {
                self.start_detaching();
            } else {
                self.session.run.timed_out = true;
                self.kill_all();
            }
        }
    }

    fn kill_all(&mut self) {
        self.phase = Phase::Killing { deadline: Instant::now() + TIME_TO_DIE };
        // A leader that has exited counts too, since it is not gone while a thread that cannot be traced lives.
        let mut processes = self.processes(|_| true);
        processes.extend(Some(self.root).filter(|_| self.root_state != Root::Gone));
        processes.extend(self.released.drain().filter(|&(id, time)| sys::start_time(id) == Some(time)).map(|it| it.0));
        for process in processes {
            signals::kill(process, libc::SIGKILL);
        }
    }

    /// The processes of the chosen threads.
    fn processes(&self, is_chosen: impl Fn(&Thread) -> bool) -> BTreeSet<Pid> {
        self.threads.values().filter(|thread| is_chosen(thread)).map(|thread| thread.id.process).collect()
    }

    fn has_threads_of(&self, process: Pid) -> bool {
        self.threads.values().any(|thread| thread.id.process == process)
    }

    /// The other threads of a thread's process.
    fn siblings(&self, tid: Pid) -> impl Iterator<Item = Pid> {
        let thread = self.threads.get(&tid);
        let has_company = thread.and_then(|it| self.programs.get(&it.program?)).is_some_and(|it| it.space.threads > 1);
        let process = thread.map(|thread| thread.id.process);
        let all = self.threads.values().take_while(move |_| has_company).map(|other| other.id);
        all.filter(move |other| Some(other.process) == process && other.tid != tid).map(|other| other.tid)
    }
}
