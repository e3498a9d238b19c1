//! What every function that C calls has in common: no panic gets out, and a failure leaves a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of this thread's latest failure, which lasts until its next. It is empty if there has been none.
pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// A reason for a function to fail.
pub trait BoundaryError: Display {
    fn from_panic(message: String) -> Self;
}

impl BoundaryError for String {
    fn from_panic(message: String) -> Self {
        message
    }
}

/// Runs the body of such a function.
pub fn guard<T, E: BoundaryError>(body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(E::from_panic(format!("internal error: {}", message.unwrap_or("a panic"))))
    });
    result.inspect_err(|failure| {
        let message = CString::new(failure.to_string().replace('\0', "\\0")).unwrap_or_default();
        // In a thread's last destructors there is nowhere to keep it.
        let _ = LAST_ERROR.try_with(|last| last.replace(message));
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure() {
        assert_eq!(guard::<(), String>(|| panic!("oh no")), Err("internal error: oh no".to_owned()));
        assert_eq!(LAST_ERROR.take(), c"internal error: oh no");
    }
}
