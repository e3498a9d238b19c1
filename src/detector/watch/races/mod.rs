//! Proves races by holding one thread while the others run.
//!
//! A protocol has a thread held where it cannot yet have released whatever lock guards some resource. If a second
//! thread stops at such a place meanwhile, the two share no lock.

mod holds;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use self::holds::Holds;
use crate::detector::trace::{RaceCoverage, Site};
use crate::detector::watch::ptrace::ThreadId;

/// What has stopped a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TrapKind {
    Breakpoint,
    Watchpoint,
    FreeFilter,
}

/// A thread that has stopped in the middle of using a resource.
pub struct Contender {
    /// A number from [`Session::new_id`](crate::detector::watch::Session::new_id).
    pub resource: u64,
    pub trap: TrapKind,
    pub site: Site,
}

struct Held {
    tid: Pid,
    contender: Contender,
    since: Instant,
    until: Instant,
}

pub struct Races {
    holds: Holds,
    held: Vec<Held>,
}

impl Races {
    pub fn new(budget: Duration) -> Self {
        Self { holds: Holds::new(budget, Instant::now()), held: Vec::new() }
    }

    /// The threads that are being held at `resource`.
    pub fn held_at(&self, resource: u64) -> impl Iterator<Item = &Contender> {
        self.held.iter().map(|held| &held.contender).filter(move |contender| contender.resource == resource)
    }

    /// Holds a thread for as long as the budget allows. `users` is how many threads have used the resource.
    pub fn hold(&mut self, thread: ThreadId, contender: Contender, users: usize, coverage: &mut RaceCoverage) {
        let frames = contender.site.stack.iter().map(|frame| frame.address).collect::<Vec<_>>();
        let place = BuildHasherDefault::<DefaultHasher>::new().hash_one((contender.trap, frames));
        let since = Instant::now();
        let until = since + self.holds.decide(place, users > 1, since, coverage);
        self.held.push(Held { tid: thread.tid, contender, since, until });
    }

    /// Holds a thread only until the stops that are already waiting have been read, as `hold` does when it has no time
    /// to spend. That costs nothing, and catches threads that race in a tight loop.
    pub fn hold_briefly(&mut self, thread: ThreadId, contender: Contender) {
        let now = Instant::now();
        self.held.push(Held { tid: thread.tid, contender, since: now, until: now });
    }

    /// Ends the holds at `resource` that have nothing left to prove.
    pub fn cut_short(&mut self, resource: u64, is_proved: impl Fn(TrapKind) -> bool) {
        let now = Instant::now();
        for held in self.held.iter_mut().filter(|it| it.contender.resource == resource && is_proved(it.contender.trap))
        {
            held.until = held.until.min(now);
        }
    }

    pub fn is_holding(&self, tid: Pid) -> bool {
        self.held.iter().any(|held| held.tid == tid)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.iter().map(|held| held.until).min()
    }

    /// The threads whose time is up at `now`.
    pub fn release(&mut self, now: Instant, coverage: &mut RaceCoverage) -> Vec<Pid> {
        let due = self.held.extract_if(.., |held| held.until <= now);
        due.inspect(|held| coverage.held_for += held.until - held.since).map(|held| held.tid).collect()
    }

    /// A held thread has been killed, or must go on early.
    pub fn forget(&mut self, tid: Pid) {
        self.held.retain(|held| held.tid != tid);
    }
}
