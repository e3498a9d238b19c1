//! The process's registry, which outlives every destructor and survives `fork`.

#![expect(unsafe_code, reason = "fork handlers hold a lock across calls")]

use std::cell::UnsafeCell;
use std::mem;
use std::sync::atomic::AtomicBool;

use parking_lot::lock_api::RawMutex as _;
use parking_lot::{Mutex, RawMutex};

use super::first_use::{Holder, LazyState};
use super::library::{self, OwnLibrary};
use super::list::EntryList;
use super::placement;
use super::state::State;
use crate::sync::{self, Native};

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

/// As [`LazyState::share`].
pub(super) fn share(list: EntryList<Native>) -> Result<(), usize> {
    guard_forks();
    PROCESS.share(list)
}

/// Makes every later `fork` wait for the lock, so that the child gets a whole list.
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
    mem::forget(PROCESS.before_fork());
}

unsafe extern "C" fn in_parent() {
    // SAFETY: this thread locked it in `before_fork`.
    unsafe { PROCESS.state.force_unlock(Default::default()) };
}

unsafe extern "C" fn in_child() {
    const { assert!(size_of::<RawMutex>() == 1) };
    sync::stop_parking();
    // SAFETY: the child has one thread.
    unsafe { library::rename_in_child() };
    // Unlocking might try to wake threads that were left behind in the parent, so the lock is made anew.
    // SAFETY: the child has one thread, which holds the lock. The raw mutex is one atomic byte, so it may be written
    // through a shared reference.
    unsafe { std::ptr::from_ref(PROCESS.state.raw()).cast_mut().write(RawMutex::INIT) };
}
