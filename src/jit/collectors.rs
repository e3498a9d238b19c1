//! Keeps a thread that a garbage collector may scan on its own stack.
//!
//! A conservative collector stops a thread with a signal, and scans from its stack pointer to the base of its stack. It
//! crashes if the thread has switched stacks. Blocking the signal would not do, since LLVM may wait for a lock that a
//! stopped thread holds. So the thread waits, while one that the collector does not know does the work.

#![expect(unsafe_code, reason = "lends a thread's work to another")]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{io, panic, ptr, thread};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// Boehm's collector uses SIGPWR. Mono, D and some builds of Boehm's use one of the first few real-time signals.
const REAL_TIME_SIGNALS: usize = 8;

/// Whether the process handles one of the signals with which collectors stop threads.
pub fn may_be_present() -> bool {
    has_handler(libc::SIGPWR) || (libc::SIGRTMIN()..).take(REAL_TIME_SIGNALS).any(has_handler)
}

fn has_handler(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: it only asks, and zeroes are a valid action.
    let action = unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
}

/// The signals that a thread of ours blocks.
pub fn all_but_faults() -> SigSet {
    let mut blocked = SigSet::all();
    for fault in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE, Signal::SIGTRAP, Signal::SIGSYS] {
        blocked.remove(fault);
    }
    blocked
}

/// Runs `work` on a new thread, and waits for it. That thread takes no signal but for its own faults.
///
/// # Safety
///
/// Neither `work` nor its result may depend on which thread it is on.
pub unsafe fn on_unknown_thread<R>(work: impl FnOnce() -> R) -> io::Result<R> {
    struct Lent<T>(T);
    // SAFETY: only one of the two threads runs at a time, and the caller guarantees that it makes no difference which.
    unsafe impl<T> Send for Lent<T> {}

    let work = Lent(work);
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, move || {
            // The caller cannot block them for us, since it may have to wait for a lock to start this thread.
            let _ = all_but_faults().thread_swap_mask(SigmaskHow::SIG_BLOCK);
            Lent({ work }.0())
        })?;
        Ok(helper.join().unwrap_or_else(|panic| panic::resume_unwind(panic)).0)
    })
}
