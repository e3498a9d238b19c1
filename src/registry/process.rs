//! The process's registry, which outlives every destructor and survives `fork`.

#![expect(unsafe_code, reason = "fork handlers hold a lock across calls")]

use std::cell::UnsafeCell;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::lock_api::RawMutex as _;
use parking_lot::{Mutex, RawMutex};

use super::library::{self, OwnLibrary};
use super::list::EntryList;
use super::placement::{self, Placement};
use super::state::State;
use crate::sync::{self, Lock, Native};

type Locked = Mutex<State<Native>>;

/// It is built at compile time, so no fork can catch it half made, and it is never dropped.
static STATE: Locked = Mutex::new(State::new(None));

/// Not a `Once`: the child of a fork would wait for ever on a parent's thread that was inside it.
static PLACED: AtomicBool = AtomicBool::new(false);

pub(super) fn state() -> &'static Locked {
    if !PLACED.load(Ordering::Acquire) {
        guard_forks();
        let (list, placement, library) = placement::private();
        let mut state = Lock::lock(&STATE);
        if state.placement().is_none() {
            state.place(list, placement);
            library.into_iter().for_each(OwnLibrary::adopt);
        } else {
            drop((state, list));
            library.into_iter().for_each(OwnLibrary::discard);
        }
        PLACED.store(true, Ordering::Release);
    }
    &STATE
}

/// Moves to LLVM's list without loading our library, whose idle descriptor lldb might otherwise pick.
///
/// Fails with the number of entries, if there are any.
pub(super) fn share(list: EntryList<Native>) -> Result<(), usize> {
    guard_forks();
    let mut state = Lock::lock(&STATE);
    match (state.placement(), state.len()) {
        (Some(Placement::Shared), _) => {}
        (_, 0) => state.place(list, Placement::Shared),
        (_, entries) => return Err(entries),
    }
    PLACED.store(true, Ordering::Release);
    Ok(())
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
    mem::forget(Lock::lock(&STATE));
}

unsafe extern "C" fn in_parent() {
    // SAFETY: this thread locked it in `before_fork`.
    unsafe { STATE.force_unlock(Default::default()) };
}

unsafe extern "C" fn in_child() {
    const { assert!(size_of::<RawMutex>() == 1) };
    sync::stop_parking();
    // SAFETY: the child has one thread.
    unsafe { library::rename_in_child() };
    // Unlocking might try to wake threads that were left behind in the parent, so the lock is made anew.
    // SAFETY: the child has one thread, which holds the lock. The raw mutex is one atomic byte, so it may be written
    // through a shared reference.
    unsafe { std::ptr::from_ref(STATE.raw()).cast_mut().write(RawMutex::INIT) };
}
