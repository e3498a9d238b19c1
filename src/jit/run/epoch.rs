//! Knows when the calls into JIT code that were under way at some moment have all returned.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use crossbeam::epoch::{Collector, Guard, LocalHandle};

/// It is not crossbeam's default collector, so that a long call delays the garbage of no other crate.
static CALLS: LazyLock<Collector> = LazyLock::new(Collector::new);

thread_local! {
    static THREAD: LocalHandle = CALLS.register();
}

/// Marks a call as under way until the guard is dropped.
pub fn pin() -> Guard {
    // A thread's last destructors may call JIT code too.
    THREAD.try_with(LocalHandle::pin).unwrap_or_else(|_| CALLS.register().pin())
}

/// Stands for the calls that were under way when it was made.
pub struct Ticket(Arc<AtomicBool>);

impl Ticket {
    pub fn new() -> Self {
        // crossbeam runs this on any thread that pins, so it only sets a flag.
        let (is_due, guard) = (Arc::new(AtomicBool::new(false)), pin());
        let word = Arc::clone(&is_due);
        guard.defer(move || word.store(true, Ordering::Release));
        guard.flush();
        Self(is_due)
    }

    /// Whether they have all returned. That comes to light only as the epoch advances.
    pub fn is_due(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// Moves on as far as calls allow, and marks the oldest of the tickets that are due.
pub fn advance() {
    // Garbage is due two epochs after its own, and one flush advances by one.
    (0..2).for_each(|_| pin().flush());
}
