//! The C library, which exports the functions of `jitsan::ffi`. `include/jitsan.h` is the contract of every one.

#![expect(unsafe_code, reason = "called from C")]

#[cfg(feature = "mlir22")]
mod engine;
#[cfg(feature = "mlir22")]
mod preloaded;

use std::ffi::{c_char, c_void};

use inner::ffi::boundary;
use inner::ffi::describe::{self, GivenDescription};
use inner::ffi::registry::{self, Image, LoadResult, Out};
use inner::ffi::status::Status;
use inner::ffi::symbolize::{self, Visitor};

/// A library exports only what is defined under its name in Rust.
macro_rules! forward {
    ($($abi:literal $name:ident = $($inner:ident)::+($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "some take no pointer")]
        unsafe extern $abi fn $name($($argument: $kind),*) $(-> $result)? {
            // SAFETY: the caller keeps to the header that declares it, which is all that this function asks.
            unsafe { $($inner)::+($($argument),*) }
        }
    )*};
}
#[cfg(feature = "mlir22")]
use forward;

forward! {
    "C" jitsan_last_error = boundary::last_error() -> *const c_char;
    "C" jitsan_describe = describe::describe(given: Option<&GivenDescription<'_>>, key: Out<'_, u64>) -> Status;
    "C" jitsan_register = registry::register(image: Option<&Image>, key: Out<'_, u64>) -> Status;
    "C" jitsan_register_function =
        registry::register_function(name: *const c_char, code: usize, size: usize, key: Out<'_, u64>) -> Status;
    "C" jitsan_unregister = registry::unregister(key: u64) -> Status;
    "C" jitsan_notify_object_loaded =
        registry::notify_object_loaded(address: u64, image: Option<&Image>, out: Out<'_, LoadResult>) -> Status;
    "C" jitsan_notify_freeing_object = registry::notify_freeing_object(address: u64) -> Status;
    "C" jitsan_count = registry::count() -> usize;
    "C" jitsan_verify = registry::verify() -> Status;
    "C" jitsan_symbolize = symbolize::symbolize(address: usize, visit: Visitor, data: *mut c_void) -> usize;
    "C" jitsan_prepare_for_signals = symbolize::prepare_for_signals();
    "C" jitsan_symbolize_in_signal =
        symbolize::symbolize_in_signal(address: usize, visit: Visitor, data: *mut c_void) -> usize;
}
