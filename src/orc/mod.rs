//! Debugger support for an ORC stack of your own, built through llvm-sys.
//!
//! | LLVM | jitsan |
//! |---|---|
//! | `LLVMOrcLLJITEnableDebugSupport` | [`enable_debugger_support`] |
//! | `LLVMCreateGDBRegistrationListener` | [`gdb_listener`] |
//! | `LLVMOrcCreateRTDyldObjectLinkingLayerWithSectionMemoryManager` | [`create_rtdyld_layer`] |
//!
//! They register in the [global registry](crate::Registry::global), under its one lock, so the code must run in this
//! process. [`symbolize()`](crate::symbolize()) knows that code too.

#![expect(unsafe_code, reason = "calls into LLVM, and is called from C++")]

use std::ffi::c_char;

use self::llvm_sys::error::LLVMErrorRef;
use self::llvm_sys::orc2::lljit::LLVMOrcLLJITRef;
use self::llvm_sys::orc2::{LLVMOrcExecutionSessionRef, LLVMOrcObjectLayerRef};
use self::llvm_sys::prelude::LLVMJITEventListenerRef;
use crate::ffi::registry::{self, Image, LoadResult, Out};
use crate::ffi::status::Status;
/// The llvm-sys whose types these functions take.
pub use crate::jit::llvm::sys as llvm_sys;
use crate::{ffi, jit, shared_library};

// `build/main.rs` renames these and the three below, so that a program can have libjitsan too.
unsafe extern "C" {
    fn rust_jitsan_orc_enable_debugger_support(jit: LLVMOrcLLJITRef) -> LLVMErrorRef;
    safe fn rust_jitsan_orc_gdb_listener() -> LLVMJITEventListenerRef;
    fn rust_jitsan_orc_create_rtdyld_layer(session: LLVMOrcExecutionSessionRef) -> LLVMOrcObjectLayerRef;
}

/// The JIT is null, or its linker is neither JITLink nor RuntimeDyld.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(String);

/// Keeps each object that `jit` links from now on registered for exactly as long as it is loaded, with either linker.
///
/// Call it once for a JIT, and do not give its layer a GDB listener as well.
///
/// # Safety
///
/// `jit` must be alive, and no other thread may be linking in it.
pub unsafe fn enable_debugger_support(jit: LLVMOrcLLJITRef) -> Result<(), Unsupported> {
    shared_library::stay_loaded();
    // SAFETY: the caller vouches for the JIT, and the error is ours.
    unsafe { jit::llvm::take_error(rust_jitsan_orc_enable_debugger_support(jit)) }.map_err(Unsupported)
}

/// The process's one listener, for `LLVMOrcRTDyldObjectLinkingLayerRegisterJITEventListener`. It is never freed.
///
/// It survives a missing or a late `notifyFreeingObject`, and warns of the first on standard error.
pub fn gdb_listener() -> LLVMJITEventListenerRef {
    shared_library::stay_loaded();
    rust_jitsan_orc_gdb_listener()
}

/// A RuntimeDyld layer, to be given debugger support by either of the other two functions.
///
/// LLVM's own leaves an entry and an unwind table behind if a tracker is removed while another thread is still emitting
/// its code. This one does not.
///
/// # Safety
///
/// `session` must outlive the layer.
pub unsafe fn create_rtdyld_layer(session: LLVMOrcExecutionSessionRef) -> LLVMOrcObjectLayerRef {
    shared_library::stay_loaded();
    // SAFETY: the caller vouches for the session.
    unsafe { rust_jitsan_orc_create_rtdyld_layer(session) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rust_jitsan_notify_object_loaded(
    key: u64,
    image: Option<&Image>,
    out: Out<'_, LoadResult>,
) -> Status {
    // SAFETY: the headers keep to `jitsan.h`.
    unsafe { registry::notify_object_loaded(key, image, out) }
}

#[unsafe(no_mangle)]
extern "C" fn rust_jitsan_notify_freeing_object(key: u64) -> Status {
    registry::notify_freeing_object(key)
}

#[unsafe(no_mangle)]
extern "C" fn rust_jitsan_last_error() -> *const c_char {
    ffi::boundary::last_error()
}
