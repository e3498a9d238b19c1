//! The raw edge: the chosen llvm-sys, the C++ shim, and LLVM's ways of reporting failure.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;

#[cfg(feature = "llvm19")]
pub use llvm_sys_191 as sys;
#[cfg(feature = "llvm22")]
pub use llvm_sys_221 as sys;
use sys::error::LLVMErrorRef;
use sys::prelude::LLVMModuleRef;
use sys::target_machine::LLVMTargetMachineRef;

unsafe extern "C" {
    fn jitsan_guard(work: extern "C" fn(*mut c_void), argument: *mut c_void, message: *mut *mut c_char);
    pub fn jitsan_emulate_tls(machine: LLVMTargetMachineRef);
    pub fn jitsan_knows_cpu(machine: LLVMTargetMachineRef, name: *const c_char) -> bool;
    pub fn jitsan_knows_feature(machine: LLVMTargetMachineRef, name: *const c_char) -> bool;
    #[cfg(feature = "llvm19")]
    pub fn jitsan_run_passes(_: LLVMModuleRef, _: *const c_char, _: LLVMTargetMachineRef, slp: bool) -> LLVMErrorRef;
    pub fn jitsan_forget_dso_local(module: LLVMModuleRef);
}

/// Sets up the x86 target, once.
pub fn initialize() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| inkwell::targets::Target::initialize_x86(&Default::default()));
}

/// LLVM's version, down to the patch level of the library that is loaded.
pub fn version() -> [u32; 3] {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: all three are valid places to write.
    unsafe { sys::core::LLVMGetVersion(&raw mut major, &raw mut minor, &raw mut patch) };
    [major, minor, patch]
}

/// LLVM has reported an error that would have ended the process.
pub struct Fatal(pub String);

/// Makes one call into LLVM, and survives its `report_fatal_error`.
///
/// # Safety
///
/// `call` may be abandoned by `longjmp`, so it must own nothing that has a destructor. After a [`Fatal`], the LLVM
/// objects that it was given are in an unknown state and must be leaked.
pub unsafe fn guard<F: FnOnce() -> R + Copy, R: Copy>(call: F) -> Result<R, Fatal> {
    extern "C" fn work<F: FnOnce() -> R + Copy, R>(state: *mut c_void) {
        // SAFETY: `guard` passes a pointer to exactly this pair, which outlives the call.
        let (call, result) = unsafe { &mut *state.cast::<(F, Option<R>)>() };
        *result = Some(call());
    }
    let (mut state, mut message) = ((call, None), ptr::null_mut());
    // SAFETY: `work` matches `state`, and the shim sets `message` to a message of LLVM's if it abandons the work.
    unsafe {
        jitsan_guard(work::<F, R>, (&raw mut state).cast(), &raw mut message);
        state.1.ok_or_else(|| Fatal(take_message(message)))
    }
}

/// # Safety
///
/// `message` is null, or ours to pass to `LLVMDisposeMessage`.
pub unsafe fn take_message(message: *mut c_char) -> String {
    if message.is_null() {
        return String::new();
    }
    // SAFETY: the caller guarantees that `message` is a string of LLVM's that has no other owner.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().trim_end().to_owned();
        sys::core::LLVMDisposeMessage(message);
        text
    }
}

/// # Safety
///
/// `error` is null, or ours to consume.
pub unsafe fn take_error(error: LLVMErrorRef) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller guarantees that `error` has not been consumed, and has no other owner.
    unsafe {
        let message = sys::error::LLVMGetErrorMessage(error);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        sys::error::LLVMDisposeErrorMessage(message);
        Err(text)
    }
}

/// # Safety
///
/// `start` points to `length` readable bytes, unless there are none.
pub unsafe fn text(start: *const u8, length: usize) -> String {
    // SAFETY: the caller guarantees that the bytes are there.
    let bytes = if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } };
    String::from_utf8_lossy(bytes).into_owned()
}

/// A name for C. A NUL in it, which C cannot carry, is spelled out.
pub fn c_name(name: &str) -> CString {
    CString::new(name.replace('\0', "\\0")).unwrap_or_default()
}
