//! The process's registry, which outlives every destructor and survives `fork`.

#![expect(unsafe_code, reason = "fork handlers hold a lock across calls")]

use std::cell::UnsafeCell;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::lock_api::RawMutex as _;
use parking_lot::{Mutex, RawMutex};

use super::first_use::{Holder, LazyState};
use super::library::{self, OwnLibrary};
use super::list::EntryList;
use super::placement;
use super::state::State;
use crate::code_index;
use crate::sync::{self, Lock, Native};

/// It is built at compile time, so no fork can catch it half made, and it is never dropped.
static PROCESS: LazyState<Native> =
    LazyState { state: Mutex::new(State::new(None)), is_placed: AtomicBool::new(false) };

impl Holder for Option<OwnLibrary> {
    fn keep(self) {
        self.into_iter().for_each(OwnLibrary::adopt);
    }

    fn discard(self) {
        self.into_iter().for_each(OwnLibrary::discard);
    }
}

pub(super) fn state() -> &'static Mutex<State<Native>> {
    PROCESS.get(|| {
        guard_forks();
        placement::private()
    })
}

/// Has `symbolize` know every entry of the global registry, now and from now on. That loads no library.
pub(crate) fn index_global_entries() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.load(Ordering::Acquire) {
        guard_forks();
        Lock::lock(&PROCESS.state).index_all();
        IS_DONE.store(true, Ordering::Release);
    }
}

/// As [`LazyState::share`].
pub(super) fn share(list: EntryList<Native>) -> Result<(), usize> {
    guard_forks();
    PROCESS.share(list)
}

/// Makes every later `fork` wait for the lock, so that the child gets a whole list and a whole index.
///
/// The loader runs this before `main`, which matters: a fork that is under way does not run handlers installed since
/// it began. `state` calls it too, for constructors that run before ours.
extern "C" fn guard_forks() {
    struct Once(UnsafeCell<libc::pthread_once_t>);
    // SAFETY: only `pthread_once` touches it.
    unsafe impl Sync for Once {}
    static ONCE: Once = Once(UnsafeCell::new(libc::PTHREAD_ONCE_INIT));

    extern "C" fn install() {
        // SAFETY: the handlers are sound when called as `fork` calls them.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
    // SAFETY: `ONCE` is initialised and static.
    unsafe { libc::pthread_once(ONCE.0.get(), install) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = guard_forks;

extern "C" fn before_fork() {
    mem::forget((PROCESS.before_fork(), Lock::lock(&code_index::WRITER)));
}

unsafe extern "C" fn in_parent() {
    // SAFETY: this thread locked both in `before_fork`.
    unsafe {
        code_index::WRITER.force_unlock(Default::default());
        PROCESS.state.force_unlock(Default::default());
    }
}

unsafe extern "C" fn in_child() {
    sync::stop_parking();
    // SAFETY: the child has one thread, which holds both locks.
    unsafe {
        library::rename_in_child();
        code_index::forget_other_threads();
        renew(&code_index::WRITER);
        renew(&PROCESS.state);
    }
}

/// Unlocking might try to wake threads that were left behind in the parent, so the lock is made anew.
///
/// # Safety
///
/// The process must have one thread, which holds the lock.
unsafe fn renew<T>(lock: &Mutex<T>) {
    const { assert!(size_of::<RawMutex>() == 1) };
    // SAFETY: the raw mutex is one atomic byte, so it may be written through a shared reference.
    unsafe { std::ptr::from_ref(lock.raw()).cast_mut().write(RawMutex::INIT) };
}
