//! Knows when the calls into JIT code that were under way at some moment have all returned.

use std::sync::LazyLock;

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

/// Has `notify` run on some thread, once the calls that are under way now have returned and the epoch has advanced.
pub fn after_calls(notify: impl FnOnce() + Send + 'static) {
    let guard = pin();
    guard.defer(notify);
    guard.flush();
}

/// Moves on as far as calls allow, and runs some of the notifications that are due.
pub fn advance() {
    // Garbage is due two epochs after its own, and one flush advances by one.
    (0..2).for_each(|_| pin().flush());
}
