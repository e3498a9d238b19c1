//! Runs LLVM on a stack that we choose, and survives its fatal errors.
//!
//! LLVM recurses as deeply as its input nests, so the caller's stack will not do. A stack of its own also gives a way
//! out of `report_fatal_error`, whose handler must not return: we switch back and never resume. No frame is unwound or
//! overwritten, so what LLVM has linked into its global lists, such as timers, stays valid memory.

#![expect(unsafe_code, reason = "switches stacks, and is called back by LLVM")]

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::io::{self, Write};
use std::mem;
use std::ptr::NonNull;
use std::sync::Once;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use crossbeam::queue::SegQueue;

use super::llvm::sys;
use super::{address_space, collectors, exit};

/// The optimiser may recurse once for each instruction of a function. Only the pages that are touched cost memory.
const SIZE: u64 = 256 << 20;

/// There are as many as there have been compilations at once.
static IDLE: SegQueue<DefaultStack> = SegQueue::new();

fn take_stack() -> Result<DefaultStack, String> {
    let new = || DefaultStack::new(address_space::affordable(SIZE) as usize);
    IDLE.pop().map_or_else(new, Ok).map_err(|why| format!("cannot map a stack for LLVM: {why}"))
}

/// Runs `switch`, which is to move to a large stack, on a thread and at a time where that is safe.
fn when_safe<R>(switch: impl FnOnce() -> Result<R, String>) -> Result<R, String> {
    struct Back;
    impl Drop for Back {
        fn drop(&mut self) {
            HAS_SWITCHED.set(false);
        }
    }

    if HAS_SWITCHED.get() {
        return switch();
    }
    let switch = || {
        HAS_SWITCHED.set(true);
        let _back = Back;
        switch()
    };
    exit::held_off(|| {
        if !collectors::may_be_present() {
            return switch();
        }
        // SAFETY: LLVM's and MLIR's objects have no tie to a thread, and the work takes and releases its own locks.
        let lent = unsafe {
            collectors::on_unknown_thread(|| {
                exit::inherit();
                switch()
            })
        };
        lent.map_err(|why| format!("cannot start a thread for LLVM: {why}"))?
    })
}

/// Runs `work` on a large stack. A fatal error in it ends the process, as it would without us.
pub fn run<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    if HAS_SWITCHED.get() {
        return Ok(work());
    }
    when_safe(|| {
        let mut stack = take_stack()?;
        let result = corosensei::on_stack(&mut stack, work);
        IDLE.push(stack);
        Ok(result)
    })
}

/// Runs `work` on a large stack, and gives the message if LLVM reports a fatal error. `subject` names its module.
///
/// # Safety
///
/// After a fatal error, `work` never goes on, and all that it owns leaks. So it must own each LLVM object that it
/// changes, and must not need a destructor to run for soundness, as a scoped thread does.
pub unsafe fn guard<R>(subject: &str, work: impl FnOnce() -> R) -> Result<R, String> {
    let body = |yielder: &Yielder<(), String>, ()| {
        on_fatal_error(&|reason| yielder.suspend(reason.to_string_lossy().trim_end().to_owned()), work)
    };
    when_safe(|| {
        let outer = HANDLER.get();
        let _subject = Subject(SUBJECT.replace(Some(subject.into())));
        // SAFETY: the coroutine is finished or forgotten before this function returns, so it outlives no borrow.
        let mut coroutine = unsafe { Coroutine::with_stack_unchecked(take_stack()?, body) };
        match coroutine.resume(()) {
            CoroutineResult::Return(result) => {
                IDLE.push(coroutine.into_stack());
                Ok(result)
            }
            CoroutineResult::Yield(reason) => {
                HANDLER.set(outer);
                mem::forget(coroutine);
                Err(reason)
            }
        }
    })
}

/// Calls `read` with the subject of the [`guard`] that this thread is inside. A signal handler may call it.
#[cfg(feature = "cli")]
pub fn with_subject(read: impl FnOnce(&str)) {
    if let Some(subject) = SUBJECT.get() {
        // SAFETY: a subject is set only for as long as it is borrowed.
        read(unsafe { subject.as_ref() });
    }
}

/// Puts back the subject of an outer guard.
struct Subject(Option<NonNull<str>>);

impl Drop for Subject {
    fn drop(&mut self) {
        SUBJECT.set(self.0);
    }
}

type Handler<'a> = dyn Fn(&CStr) + 'a;

thread_local! {
    static HAS_SWITCHED: Cell<bool> = const { Cell::new(false) };
    static SUBJECT: Cell<Option<NonNull<str>>> = const { Cell::new(None) };
    static HANDLER: Cell<Option<NonNull<Handler<'static>>>> = const { Cell::new(None) };
}

/// Runs `work`, and tells `handler` of a fatal error on this thread. If that returns, LLVM ends the process.
pub fn on_fatal_error<R>(handler: &Handler<'_>, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<NonNull<Handler<'static>>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            HANDLER.set(self.0);
        }
    }

    extern "C" fn dispatch(reason: *const c_char) {
        // SAFETY: LLVM passes a C string, and a handler is set only for as long as it is borrowed.
        let (reason, handler) = unsafe { (CStr::from_ptr(reason), HANDLER.get().map(|handler| handler.as_ref())) };
        match handler {
            Some(handler) => handler(reason),
            // It comes from someone else's use of LLVM.
            None => drop(writeln!(io::stderr(), "LLVM ERROR: {}", reason.to_string_lossy())),
        }
    }

    static INSTALLED: Once = Once::new();
    // SAFETY: `dispatch` may be called on any thread, at any time.
    INSTALLED.call_once(|| unsafe { sys::error_handling::LLVMInstallFatalErrorHandler(Some(dispatch)) });
    // SAFETY: this changes only the lifetime, and `Restore` withdraws the handler before the borrow ends.
    let handler = unsafe { mem::transmute::<NonNull<Handler<'_>>, NonNull<Handler<'static>>>(handler.into()) };
    let _restore = Restore(HANDLER.replace(Some(handler)));
    work()
}
