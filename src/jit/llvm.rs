//! The raw edge: the chosen llvm-sys, the C++ shim, and LLVM's ways of reporting failure.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::ffi::{CStr, CString, c_char, c_int};

#[cfg(feature = "llvm19")]
pub use llvm_sys_191 as sys;
#[cfg(feature = "llvm20")]
pub use llvm_sys_201 as sys;
#[cfg(feature = "llvm21")]
pub use llvm_sys_211 as sys;
#[cfg(feature = "llvm22")]
pub use llvm_sys_221 as sys;
#[cfg(feature = "llvm23")]
pub use llvm_sys_231 as sys;
use sys::error::LLVMErrorRef;
use sys::prelude::{LLVMAttributeRef, LLVMContextRef, LLVMMemoryBufferRef, LLVMModuleRef, LLVMValueRef};
use sys::target_machine::LLVMTargetMachineRef;

unsafe extern "C" {
    pub fn jitsan_emulate_tls(machine: LLVMTargetMachineRef);
    pub fn jitsan_knows_cpu(machine: LLVMTargetMachineRef, name: *const c_char) -> bool;
    pub fn jitsan_knows_feature(machine: LLVMTargetMachineRef, name: *const c_char) -> bool;
    #[allow(dead_code, reason = "only the command needs it")]
    pub fn jitsan_option_arity(name: *const c_char) -> c_int;
    #[allow(dead_code, reason = "only the command needs it")]
    pub fn jitsan_parse_options(count: c_int, words: *const *const c_char) -> *mut c_char;
    pub fn jitsan_abort_at_once_without_memory();
    pub fn jitsan_build_static_tables();
    pub fn jitsan_allow_interposition(module: LLVMModuleRef);
    pub fn jitsan_clear_dso_local(value: LLVMValueRef);
    pub fn jitsan_abandon_when(module: LLVMModuleRef, is_unwanted: extern "C" fn() -> bool);
    pub fn jitsan_is_interposable(value: LLVMValueRef) -> bool;
    pub fn jitsan_has_labels(function: LLVMValueRef) -> bool;
    pub fn jitsan_read_body(function: LLVMValueRef) -> LLVMErrorRef;
    pub fn jitsan_read_all_bodies(module: LLVMModuleRef) -> LLVMErrorRef;
    pub fn jitsan_emit(machine: LLVMTargetMachineRef, module: LLVMModuleRef, limit: u64) -> LLVMMemoryBufferRef;
}

/// Sets up this CPU's target, once. If this LLVM lacks it, making a TargetMachine says so.
pub fn initialize() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| drop(inkwell::targets::Target::initialize_native(&Default::default())));
}

/// LLVM's version, down to the patch level of the library that is loaded.
pub fn version() -> [u32; 3] {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: all three are valid places to write.
    unsafe { sys::core::LLVMGetVersion(&raw mut major, &raw mut minor, &raw mut patch) };
    [major, minor, patch]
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

/// An attribute that has no value, such as `noinline`.
///
/// # Safety
///
/// `context` is alive, and LLVM has such an attribute.
pub unsafe fn attribute(context: LLVMContextRef, name: &str) -> LLVMAttributeRef {
    // SAFETY: the caller vouches for both.
    unsafe { sys::core::LLVMCreateEnumAttribute(context, attribute_kind(name), 0) }
}

pub fn attribute_kind(name: &str) -> u32 {
    inkwell::attributes::Attribute::get_named_enum_kind_id(name)
}

/// A name for C. A NUL in it, which C cannot carry, is spelled out.
pub fn c_name(name: &str) -> CString {
    CString::new(name.replace('\0', "\\0")).unwrap_or_default()
}
