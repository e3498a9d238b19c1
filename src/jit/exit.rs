//! Keeps other threads out of LLVM while `exit` destroys its statics.
//!
//! An exit handler waits for the work that is under way, and holds up any that begins later. It cannot do that for
//! good, since a later handler may join a thread that has work left. Such a thread goes on after a grace period.

#![expect(unsafe_code, reason = "registers handlers with the C library")]

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::llvm;
use crate::shared_library;

/// A process that is exiting has nearly always gone by then.
const GRACE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

/// LLVM registers a static's destructor when it first uses that static, and the newest handler runs first. So ours is
/// registered again after each early use. None can be removed, so later that happens ever more seldom, and after work
/// that is long enough to have gone new ways.
const EARLY_USES: u64 = 256;
const LONG_WORK: Duration = Duration::from_millis(100);

static USES: AtomicU64 = AtomicU64::new(0);
static THREADS_INSIDE: AtomicUsize = AtomicUsize::new(0);
/// It is 0 while work may begin, and changes for as long as a handler is waiting.
static CLOSED: AtomicU64 = AtomicU64::new(0);
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static IS_EXITING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, which uses LLVM.
pub fn held_off<R>(work: impl FnOnce() -> R) -> R {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            IS_INSIDE.set(false);
            THREADS_INSIDE.fetch_sub(1, SeqCst);
        }
    }

    if IS_INSIDE.get() {
        return work();
    }
    set_up();
    let earlier_uses = USES.fetch_add(1, SeqCst);
    enter();
    IS_INSIDE.set(true);
    let (_leave, started) = (Leave, Instant::now());
    let result = work();
    if earlier_uses < EARLY_USES || earlier_uses.is_power_of_two() || started.elapsed() > LONG_WORK {
        register();
    }
    result
}

/// Whether this thread is inside [`held_off`].
pub fn is_held_off() -> bool {
    IS_INSIDE.get()
}

/// Whether the process is exiting, so that work which nobody waits for should end.
pub extern "C" fn has_begun() -> bool {
    HAS_BEGUN.load(SeqCst)
}

/// Notes that this new thread works, until it ends, for one that is inside [`held_off`] and waits for it.
pub fn inherit() {
    IS_INSIDE.set(true);
}

fn enter() {
    loop {
        THREADS_INSIDE.fetch_add(1, SeqCst);
        let closed = CLOSED.load(SeqCst);
        if closed == 0 || IS_EXITING.get() {
            return;
        }
        THREADS_INSIDE.fetch_sub(1, SeqCst);
        thread::sleep(GRACE);
        let is_reopened = CLOSED.compare_exchange(closed, 0, SeqCst, SeqCst).is_ok();
        // The work that the handler is waiting for may need a lock that this thread holds.
        if !is_reopened
            && THREADS_INSIDE.fetch_update(SeqCst, SeqCst, |inside| (inside > 0).then_some(inside + 1)).is_ok()
        {
            return;
        }
    }
}

/// Registers the handler for the first time, above the statics that the first compilation would crash without.
pub fn set_up() {
    extern "C" fn in_forked_child() {
        THREADS_INSIDE.store(IS_INSIDE.get().into(), SeqCst);
    }
    static ONCE: Once = Once::new();
    if ONCE.is_completed() {
        return;
    }
    // LLVM's handler of fatal errors, a thread key and JIT code will all point into this crate. This takes the dynamic
    // linker's lock, whose holder may be waiting for `ONCE`.
    shared_library::stay_loaded();
    ONCE.call_once(|| {
        // SAFETY: the tables may be built at any time, and the handler only stores a number.
        unsafe {
            llvm::jitsan_build_static_tables();
            libc::pthread_atfork(None, None, Some(in_forked_child));
        }
        register();
    });
}

fn register() {
    extern "C" fn at_exit() {
        IS_EXITING.set(true);
        HAS_BEGUN.store(true, SeqCst);
        loop {
            CLOSED.fetch_add(1, SeqCst);
            // LLVM itself may have called `exit`.
            if THREADS_INSIDE.load(SeqCst) <= IS_INSIDE.get().into() {
                return;
            }
            thread::sleep(POLL);
        }
    }
    // SAFETY: the handler may run at any time.
    unsafe { libc::atexit(at_exit) };
}
