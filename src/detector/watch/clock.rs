//! The time of events. It stands still while the program waits for an observer, which would show as gaps in a timeline.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::time::ClockId;

thread_local! {
    /// When the first event happened, plus all the time that has not counted since.
    static START: Cell<Instant> = Cell::new(Instant::now());
}

/// Nanoseconds since the first event.
pub fn now() -> u64 {
    START.get().elapsed().as_nanos() as u64
}

/// Nanoseconds by the clock that perf and jitdumps go by, which never stands still.
pub fn monotonic() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

/// The CPU time of this thread. It tells what some work has cost, however long a busy machine has put that off.
pub fn spent() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

pub fn stand_still_during(work: impl FnOnce()) {
    let (start, before) = (START.get(), Instant::now());
    work();
    START.set(start + before.elapsed());
}
