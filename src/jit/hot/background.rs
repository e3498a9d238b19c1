//! The one thread of the process that optimises hot code.

#![expect(unsafe_code, reason = "waits on a semaphore, and handles forks")]

use std::cell::UnsafeCell;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::SigmaskHow;
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use parking_lot::Mutex;

use crate::jit::run::caller;
use crate::jit::{collectors, exit};

/// How often the idle thread asks whether it is still needed.
const IDLE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_micros(200);

pub trait Job: Send + Sync {
    /// It is `None` while there is nothing to do.
    fn urgency(&self) -> Option<u64>;

    fn run(&self);
}

static JOBS: Mutex<Vec<Weak<dyn Job>>> = Mutex::new(Vec::new());
static HAS_THREAD: AtomicBool = AtomicBool::new(false);

/// A fork waits while the thread is busy, since the child would find its locks held for good.
static IS_BUSY: AtomicBool = AtomicBool::new(false);
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A semaphore is the one way to wake a thread that POSIX allows a signal handler.
struct Semaphore(UnsafeCell<MaybeUninit<libc::sem_t>>);

// SAFETY: only the C library's functions for semaphores touch it.
unsafe impl Sync for Semaphore {}

static BELL: Semaphore = Semaphore(UnsafeCell::new(MaybeUninit::zeroed()));

unsafe extern "C" {
    fn sem_clockwait(semaphore: *mut libc::sem_t, clock: libc::clockid_t, until: &libc::timespec) -> libc::c_int;
}

/// Has `job` run after a [`wake`] whenever it is urgent, for as long as it lives.
pub fn watch(job: Weak<dyn Job>) {
    static SET_UP: Once = Once::new();
    // SAFETY: nothing has used the semaphore yet, and the handlers only wait and store numbers.
    SET_UP.call_once(|| unsafe {
        libc::sem_init(BELL.0.get().cast(), 0, 0);
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    let mut jobs = JOBS.lock();
    jobs.push(job);
    start();
}

/// It may come from a signal handler, except in a forked child, where it has to start the thread again.
pub fn wake() {
    if !HAS_THREAD.load(SeqCst) {
        caller::undisturbed(start);
    }
    // SAFETY: `watch` has initialised it.
    unsafe { libc::sem_post(BELL.0.get().cast()) };
}

fn start() {
    if HAS_THREAD.swap(true, SeqCst) {
        return;
    }
    // The program's handlers must never run on it, so it is born with their signals blocked.
    let mask = collectors::all_but_faults().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = thread::Builder::new().name("jitsan-tiers".to_owned()).spawn(work);
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    if let Err(why) = started {
        let _ = writeln!(io::stderr(), "jitsan: hot code stays unoptimised, since no thread can be started: {why}");
    }
}

fn work() {
    loop {
        let until = ClockId::CLOCK_MONOTONIC.now().map_or(TimeSpec::new(0, 0), |now| now + IDLE.into());
        // SAFETY: `watch` has initialised it.
        let is_woken = unsafe { sem_clockwait(BELL.0.get().cast(), libc::CLOCK_MONOTONIC, until.as_ref()) } == 0;
        while while_no_fork(|| most_urgent().map(|job| job.run())).is_some() {}
        if !is_woken && while_no_fork(resign_if_needless) {
            return;
        }
    }
}

fn most_urgent() -> Option<Arc<dyn Job>> {
    let jobs = Vec::from_iter(JOBS.lock().iter().filter_map(Weak::upgrade));
    jobs.into_iter().filter(|job| job.urgency().is_some() && !exit::has_begun()).max_by_key(|job| job.urgency())
}

/// A process whose other threads have all ended would otherwise live on for this one's sake.
fn resign_if_needless() -> bool {
    // The folder has two links of its own. A main thread that has ended stays in it, and has no executable.
    let is_last =
        fs::metadata("/proc/self/task").is_ok_and(|it| it.nlink() == 4) && fs::read_link("/proc/self/exe").is_err();
    let mut jobs = JOBS.lock();
    jobs.retain(|job| job.strong_count() > 0);
    let is_needless = is_last || jobs.is_empty();
    HAS_THREAD.store(!is_needless, SeqCst);
    is_needless
}

fn while_no_fork<T>(work: impl FnOnce() -> T) -> T {
    IS_BUSY.store(true, SeqCst);
    while FORKS.load(SeqCst) != 0 {
        IS_BUSY.store(false, SeqCst);
        thread::sleep(POLL);
        IS_BUSY.store(true, SeqCst);
    }
    let result = work();
    IS_BUSY.store(false, SeqCst);
    result
}

extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    // The fork that checks bitcode may hold a lock that the thread is waiting for, and its child needs none of ours.
    while IS_BUSY.load(SeqCst) && !exit::is_held_off() {
        thread::sleep(POLL);
    }
}

extern "C" fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    FORKS.store(0, SeqCst);
    IS_BUSY.store(false, SeqCst);
    HAS_THREAD.store(false, SeqCst);
}
