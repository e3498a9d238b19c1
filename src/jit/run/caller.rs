//! The state of a thread that JIT code does not expect a call to change.

#![expect(unsafe_code, reason = "saves and restores the state of the C and C++ libraries")]

use std::ffi::c_int;
use std::ptr::NonNull;

use nix::errno::Errno;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(new: c_int, old: &mut c_int) -> c_int;
}

/// Keeps a cancellation pending until it is dropped.
struct NoCancellation(c_int);

impl Drop for NoCancellation {
    fn drop(&mut self) {
        pthread_setcancelstate(self.0, &mut 0);
    }
}

/// Runs `work`, which may use LLVM, between two steps of JIT code on this thread, and leaves that code's state as it
/// was.
///
/// The code may be about to read `errno`. It may also be inside libstdc++'s `std::call_once`, which passes its callable
/// in two thread-local variables that LLVM's own use of it would clear. And it may count on this call not being a
/// cancellation point.
pub fn undisturbed<R>(work: impl FnOnce() -> R) -> R {
    let (errno, mut earlier) = (Errno::last_raw(), NoCancellation(0));
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut earlier.0);
    let saved = [c"_ZSt11__once_call", c"_ZSt15__once_callable"].map(|name| {
        // SAFETY: `dlsym` gives this thread's copy of the variable, which is a pointer.
        unsafe {
            NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()).cast::<usize>()).map(|at| (at, at.read()))
        }
    });
    let result = work();
    // SAFETY: the copies last as long as this thread.
    saved.into_iter().flatten().for_each(|(at, value)| unsafe { at.write(value) });
    Errno::set_raw(errno);
    result
}
