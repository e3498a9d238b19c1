//! Proves races by holding one thread while the others run.
//!
//! A thread that is stopped just after its store to `first_entry`, or at the hook, has not released whatever lock
//! guards the list. If a second thread stops at either point meanwhile, the two share no lock.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::holds::Holds;
use super::list::List;
use super::session::Session;
use crate::detector::trace::{ListId, Observation, Point, RaceCoverage, Site};

struct Held {
    tid: Pid,
    list: ListId,
    point: Point,
    site: Site,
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

    /// Takes a thread that has stopped at `point`, and keeps it until [`release`](Self::release) returns it.
    ///
    /// Even with no time to spend, it stays until the stops that are already waiting have been read. That costs
    /// nothing, and catches threads that race in a tight loop.
    pub fn arrive(&mut self, tid: Pid, point: Point, site: Site, list: &mut List, session: &mut Session<'_>) {
        let (now, id) = (Instant::now(), list.id);
        for held in self.held.iter_mut().filter(|held| held.list == id) {
            let met = Observation::Met { held: (held.point, held.site.clone()), arrived: (point, site.clone()) };
            list.emit(session, met);
            let proved = if held.point == point { point } else { Point::Hook };
            if !list.proved.contains(&proved) {
                list.proved.push(proved);
            }
            // One that is held at its write may yet meet a second write, which is the graver fault.
            if list.proved.contains(&held.point) {
                held.until = held.until.min(now);
            }
        }

        let coverage = &mut session.run.races;
        coverage.threads = coverage.threads.max(list.users.len());
        let hold = if list.proved.contains(&point) {
            Duration::ZERO
        } else {
            let frames = site.stack.iter().map(|frame| frame.address).collect::<Vec<_>>();
            let site = BuildHasherDefault::<DefaultHasher>::new().hash_one((point, frames));
            self.holds.decide(site, list.users.len() > 1, now, coverage)
        };
        self.held.push(Held { tid, list: list.id, point, site, since: now, until: now + hold });
    }

    /// Whether a thread is being held halfway through changing this list.
    pub fn is_torn(&self, list: ListId) -> bool {
        self.held.iter().any(|held| held.list == list && held.point == Point::Write)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.iter().map(|held| held.until).min()
    }

    /// The threads whose time is up at `now`. With `None`, all of them.
    pub fn release(&mut self, now: Option<Instant>, coverage: &mut RaceCoverage) -> Vec<Pid> {
        let due = self.held.extract_if(.., |held| now.is_none_or(|now| held.until <= now));
        due.inspect(|held| coverage.held_for += held.until - held.since).map(|held| held.tid).collect()
    }

    /// A held thread has been killed.
    pub fn forget(&mut self, tid: Pid) {
        self.held.retain(|held| held.tid != tid);
    }
}
