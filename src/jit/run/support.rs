//! The symbols that a static link takes from the C runtime's objects and archives, which no shared library offers.
//!
//! Most must know which module has called them. So a module that needs one has a thunk for each, which passes the
//! module's `__dso_handle` as a fourth argument. That handle is the address of the first thunk.

#![expect(unsafe_code, reason = "JIT code calls these functions")]

use std::ffi::{c_int, c_void};
use std::ptr;

use super::handlers::{self, Destructor};
use super::tls;
use crate::arch::{self, THUNK_SIZE};
use crate::jit::source::object::Object;

unsafe extern "C" {
    fn __cxa_at_quick_exit(handler: usize, handle: usize) -> c_int;
    fn __register_atfork(prepare: usize, parent: usize, child: usize, handle: usize) -> c_int;
}

unsafe extern "C" fn atexit(handler: Destructor, _: usize, _: usize, caller: usize) -> c_int {
    // SAFETY: a handler ignores the argument that it does not take.
    unsafe { handlers::at_exit(handler, ptr::null_mut::<c_void>(), caller, caller) }
}

unsafe extern "C" fn at_quick_exit(handler: usize, _: usize, _: usize, caller: usize) -> c_int {
    // SAFETY: the C library forgets the handler when the module goes.
    unsafe { __cxa_at_quick_exit(handler, caller) }
}

const HANDLE: &str = "__dso_handle";

/// Where in the search order one of our definitions comes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rank {
    /// No other definition would work with modules that come and go.
    First,
    /// It comes just before the process's own.
    Last,
}

const THUNKS: [(&str, Rank, *const ()); 6] = [
    ("atexit", Rank::First, atexit as _),
    ("__cxa_thread_atexit", Rank::First, handlers::at_thread_exit as _),
    ("__cxa_thread_atexit_impl", Rank::First, handlers::at_thread_exit as _),
    ("__cxa_atexit", Rank::Last, handlers::at_exit as _),
    ("at_quick_exit", Rank::Last, at_quick_exit as _),
    ("pthread_atfork", Rank::Last, __register_atfork as _),
];

/// The bytes that a module's [`thunks`] take.
pub const THUNKS_SIZE: usize = THUNKS.len() * THUNK_SIZE;

pub fn needs_handle(object: &Object<'_>) -> bool {
    object.imports().any(|import| import.name == HANDLE || THUNKS.iter().any(|&(name, ..)| name == import.name))
}

pub fn thunks() -> Vec<u8> {
    let thunk =
        |(index, &(.., target)): (usize, &(_, _, *const ()))| arch::thunk(index * THUNK_SIZE, target.addr() as u64);
    THUNKS.iter().enumerate().flat_map(thunk).collect()
}

/// Our definition of `name` at this rank, for a module that has this handle.
pub fn find(name: &str, rank: Rank, handle: Option<u64>) -> Option<u64> {
    match (name, rank) {
        (HANDLE, Rank::First) => handle,
        ("__emutls_get_address", Rank::First) => Some(tls::get_address as *const () as u64),
        _ => {
            let index = THUNKS.iter().position(|&(thunk, its_rank, _)| thunk == name && its_rank == rank)?;
            Some(handle? + (index * THUNK_SIZE) as u64)
        }
    }
}
