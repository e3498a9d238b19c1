//! Makes the versions of a tiered function.
//!
//! Its baseline is unoptimised, and counts the visits to its sites: its entry, and each of its loops. A continuation is
//! an optimised function that takes a call over at one of those loops.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::ffi::{c_char, c_void};

use sys::prelude::LLVMValueRef;

use crate::jit::hot::{SITE_SIZE, Shape};
use crate::jit::llvm::{self, sys};
use crate::jit::source::globals::Global;

unsafe extern "C" {
    fn jitsan_promote_variables(function: LLVMValueRef);
    fn jitsan_can_tier(function: LLVMValueRef) -> bool;
    fn jitsan_add_counters(
        function: LLVMValueRef,
        symbol: *const c_char,
        stride: u64,
        report: unsafe extern "C" fn(*mut c_void, u32),
        data: *mut c_void,
    );
    fn jitsan_make_continuation(function: LLVMValueRef, site: u32, name: *const c_char);
}

/// The symbol under which a part's baseline expects its sites.
pub fn sites_symbol(part: usize) -> String {
    format!("jitsan.sites.{part}")
}

/// Gives a function the form from which all its versions are made, and says whether it can have a baseline.
///
/// # Safety
///
/// It must have a body that passes the verifier.
pub unsafe fn prepare(function: Global<'_>) -> bool {
    if function.has_attribute("optnone") {
        return false;
    }
    // SAFETY: the caller vouches for the function.
    unsafe {
        jitsan_promote_variables(function.raw());
        jitsan_can_tier(function.raw())
    }
}

/// Turns a function into the baseline of `part`.
///
/// # Safety
///
/// [`prepare`] must have accepted it, or its original.
pub unsafe fn add_counters(function: Global<'_>, part: usize) -> Shape {
    unsafe extern "C" fn report(shape: *mut c_void, parent: u32) {
        // SAFETY: it is the shape below.
        unsafe { (*shape.cast::<Shape>()).parents.push(parent as usize) };
    }
    let mut shape = Shape { size: function.instructions().len(), parents: Vec::new() };
    let symbol = llvm::c_name(&sites_symbol(part));
    // SAFETY: the caller vouches for the function, and the shape outlives the call.
    unsafe { jitsan_add_counters(function.raw(), symbol.as_ptr(), SITE_SIZE, report, (&raw mut shape).cast()) };
    shape
}

/// Moves a function's body into a continuation called `name`.
///
/// # Safety
///
/// As for [`add_counters`]. `site` must be one of its loops.
pub unsafe fn make_continuation(function: Global<'_>, site: usize, name: &str) {
    // SAFETY: the caller vouches for the function and the site.
    unsafe { jitsan_make_continuation(function.raw(), site as u32, llvm::c_name(name).as_ptr()) };
}
