//! Has a fork wait until no other thread is in the library, whose locks the child would otherwise find held for good.
//!
//! Python calls the hooks, since `pthread_atfork`'s would wait with the GIL held, which a constructor's callback needs.
//! They are not written in Python, where a `KeyboardInterrupt` could end one halfway.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

/// How many threads are in the library, other than those that are forking.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// A thread that is inside, or is forking, may always enter again: the garbage collector may drop an engine there.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

fn wait_until_none(count: &AtomicUsize) {
    while count.load(SeqCst) != 0 {
        thread::sleep(Duration::from_micros(200));
    }
}

/// `call` must not unwind.
pub fn held_off<T>(call: impl FnOnce() -> T) -> T {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        INSIDE.fetch_add(1, SeqCst);
        while FORKING.load(SeqCst) != 0 {
            INSIDE.fetch_sub(1, SeqCst);
            wait_until_none(&FORKING);
            INSIDE.fetch_add(1, SeqCst);
        }
    }
    let result = call();
    if DEPTH.replace(DEPTH.get() - 1) == 1 {
        INSIDE.fetch_sub(1, SeqCst);
    }
    result
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_python_before_fork() {
    FORKING.fetch_add(1, SeqCst);
    if DEPTH.replace(DEPTH.get() + 1) != 0 {
        INSIDE.fetch_sub(1, SeqCst);
    }
    wait_until_none(&INSIDE);
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_python_after_fork(is_child: bool) {
    // The hooks may have been registered while this fork was under way.
    let Some(depth) = DEPTH.get().checked_sub(1) else { return };
    DEPTH.set(depth);
    if is_child {
        INSIDE.store(0, SeqCst);
        FORKING.store(1, SeqCst);
    }
    INSIDE.fetch_add((depth != 0).into(), SeqCst);
    FORKING.fetch_sub(1, SeqCst);
}
