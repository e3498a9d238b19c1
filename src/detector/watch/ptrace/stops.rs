//! Finds the threads that have stopped, at a cost that does not grow with those that have not.
//!
//! To wait for any thread, the kernel looks at them all. To wait for one, it looks at one. SIGCHLD names a thread,
//! but two of those signals merge into one, so a sweep of all threads is owed after each.

use std::io;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::sys::{self, Stop};
use crate::detector::watch::clock;

/// With no more threads than this, a sweep costs about as much as asking one.
const FEW_THREADS: usize = 64;

/// With more, we rest for this many times the CPU time of the last sweep.
const REST: u32 = 9;

/// While stops follow each other within this time, we poll for the next. Being woken takes about as long.
const BURST: Duration = Duration::from_micros(30);

#[derive(Default)]
pub struct Stops {
    /// The threads to ask first.
    likely: Vec<Pid>,
    rest_until: Option<Instant>,
    is_swept: bool,
    /// When we first found that no thread had stopped, and whether the wait before that was short.
    idle_since: Option<Instant>,
    is_in_burst: bool,
}

impl Stops {
    /// `thread` has probably stopped, and others may have.
    pub fn expect(&mut self, thread: Pid) {
        self.is_swept = false;
        self.likely.extend(Some(thread).filter(|thread| thread.as_raw() > 0 && !self.likely.contains(thread)));
    }

    /// Has the next look take in every thread, whatever it costs.
    pub fn hurry(&mut self) {
        (self.rest_until, self.is_swept) = (None, false);
    }

    /// The next stop among so many threads, which stays to be taken. `ECHILD` says that none is left.
    pub fn next(&mut self, threads: usize) -> io::Result<Option<(Pid, Stop)>> {
        if threads <= FEW_THREADS {
            self.likely.clear();
            self.hurry();
            return self.next_of_few();
        }
        while let Some(thread) = self.likely.pop() {
            if let Ok(Some(stop)) = sys::peek(Some(thread)) {
                return Ok(Some(stop));
            }
        }
        let start = Instant::now();
        if self.is_swept || self.rest_until.is_some_and(|until| start < until) {
            return Ok(None);
        }
        let spent = clock::spent();
        let stop = sys::peek(None)?;
        self.is_swept = stop.is_none();
        self.rest_until = self.is_swept.then(|| start + clock::spent().saturating_sub(spent) * REST);
        Ok(stop)
    }

    fn next_of_few(&mut self) -> io::Result<Option<(Pid, Stop)>> {
        loop {
            let stop = sys::peek(None)?;
            let is_soon = self.idle_since.get_or_insert_with(Instant::now).elapsed() < BURST;
            if stop.is_some() {
                (self.idle_since, self.is_in_burst) = (None, is_soon);
            }
            if stop.is_some() || !(self.is_in_burst && is_soon) {
                return Ok(stop);
            }
        }
    }

    /// When to ask again, though no signal has come.
    pub fn deadline(&self) -> Option<Instant> {
        self.rest_until.filter(|_| !self.is_swept)
    }
}
