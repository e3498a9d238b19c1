//! One module in a context that nothing else is using, which collects the errors that LLVM reports on it.

#![expect(unsafe_code, reason = "calls into LLVM that inkwell lacks")]

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::mem::{self, ManuallyDrop};
use std::{ptr, slice};

use inkwell::context::Context;
use inkwell::module::{FlagBehavior, Module};
use sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyFunction, LLVMVerifyModule};
use sys::prelude::{LLVMContextRef, LLVMDiagnosticInfoRef, LLVMMemoryBufferRef, LLVMModuleRef};
use sys::{LLVMDiagnosticSeverity, core};

use super::globals::Global;
use crate::arch;
use crate::jit::llvm::{self, sys};
use crate::jit::stack;
#[cfg(feature = "_mlir")]
use crate::jit::{Error, target};

/// The verifier's complaint, or else the module as bitcode. Neither depends on the module's name.
pub fn verified_bitcode(module: &Module<'_>) -> Result<Vec<u8>, String> {
    stack::run(|| {
        verify(module)?;
        let name = module.get_source_file_name().to_owned();
        module.set_source_file_name("");
        let bytes = bitcode(module);
        // SAFETY: the module is alive, and copies the name.
        unsafe { core::LLVMSetSourceFileName(module.as_mut_ptr(), name.as_ptr(), name.count_bytes()) };
        Ok(bytes)
    })?
}

pub fn verify(module: &Module<'_>) -> Result<(), String> {
    let mut message = ptr::null_mut();
    // SAFETY: the module is alive, and this action only reports.
    unsafe {
        let action = LLVMVerifierFailureAction::LLVMReturnStatusAction;
        let broken = LLVMVerifyModule(module.as_mut_ptr(), action, &raw mut message) != 0;
        let message = llvm::take_message(message);
        if broken { Err(message) } else { Ok(()) }
    }
}

/// Whether a function passes the verifier.
pub fn is_sound(function: Global<'_>) -> bool {
    // SAFETY: the function is alive, and this action only reports.
    function.is_function()
        && unsafe { LLVMVerifyFunction(function.raw(), LLVMVerifierFailureAction::LLVMReturnStatusAction) } == 0
}

/// A copy of a module that has debug information and does not state its version, as inkwell's builder leaves it. LLVM's
/// readers would drop that information.
fn with_debug_info_version<'c>(module: &Module<'c>) -> Option<Module<'c>> {
    const FLAG: &str = "Debug Info Version";
    if module.get_global_metadata_size("llvm.dbg.cu") == 0 || module.get_flag(FLAG).is_some() {
        return None;
    }
    let (copy, version) = (module.clone(), inkwell::debug_info::debug_metadata_version());
    let version = copy.get_context().i32_type().const_int(version.into(), false);
    copy.add_basic_value_flag(FLAG, FlagBehavior::Warning, version);
    Some(copy)
}

/// The module must have passed [`verify`].
pub fn bitcode(module: &Module<'_>) -> Vec<u8> {
    let versioned = with_debug_info_version(module);
    let module = versioned.as_ref().unwrap_or(module);
    // SAFETY: the module is alive, and the buffer is ours.
    unsafe { take_buffer(sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer(module.as_mut_ptr())) }
}

/// # Safety
///
/// `buffer` must be alive, and the caller's to give away.
pub unsafe fn take_buffer(buffer: LLVMMemoryBufferRef) -> Vec<u8> {
    // SAFETY: the caller guarantees that the buffer is alive and has no other owner.
    unsafe {
        let bytes = slice::from_raw_parts(core::LLVMGetBufferStart(buffer).cast(), core::LLVMGetBufferSize(buffer));
        let bytes = bytes.to_vec();
        core::LLVMDisposeMemoryBuffer(buffer);
        bytes
    }
}

pub struct Ir {
    pub name: String,
    /// It owns the module. There is none if the module has been [lent](Self::lend).
    own_context: Option<Context>,
    pub(super) module: LLVMModuleRef,
    /// Whether a function may lack its blocks until [`read_body`](Self::read_body) is called.
    pub has_unread_bodies: bool,
    /// Without a handler, LLVM prints an error such as bad inline assembly and exits.
    errors: Box<RefCell<Vec<String>>>,
}

// SAFETY: nothing else uses its context while it lives, and that has no tie to a thread.
unsafe impl Send for Ir {}

extern "C" fn on_diagnostic(info: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the `errors` of the `Ir` that owns the context.
    unsafe {
        if core::LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let message = llvm::take_message(core::LLVMGetDiagInfoDescription(info));
            (*errors.cast::<RefCell<Vec<String>>>()).borrow_mut().push(message);
        }
    }
}

impl Ir {
    /// A context that has no module yet.
    pub(super) fn empty(name: &str) -> Self {
        let ir = Self::new(name.to_owned(), Some(Context::create()), ptr::null_mut());
        ir.collect_errors();
        ir
    }

    fn new(name: String, own_context: Option<Context>, module: LLVMModuleRef) -> Self {
        Self { name, own_context, module, has_unread_bodies: false, errors: Box::default() }
    }

    fn collect_errors(&self) {
        let errors = (&raw const *self.errors).cast_mut().cast();
        // SAFETY: `errors` is dropped after a context of our own, and `lend` puts another's handler back.
        unsafe { core::LLVMContextSetDiagnosticHandler(self.context(), Some(on_diagnostic), errors) };
    }

    /// Has `work` use a module up in the caller's context.
    ///
    /// # Safety
    ///
    /// Nothing may keep the `Ir` once `work` has ended.
    pub unsafe fn lend<T>(module: Module<'_>, work: impl FnOnce(Self) -> T) -> T {
        struct Restore(LLVMContextRef, sys::LLVMDiagnosticHandler, *mut c_void);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: the module's lifetime keeps the context alive, and this is the handler that it had.
                unsafe { core::LLVMContextSetDiagnosticHandler(self.0, self.1, self.2) };
            }
        }
        let ir = Self::new(module.get_name().to_string_lossy().into_owned(), None, module.as_mut_ptr());
        let context = ir.context();
        // SAFETY: the context is alive.
        let _restore = unsafe {
            Restore(
                context,
                core::LLVMContextGetDiagnosticHandler(context),
                core::LLVMContextGetDiagnosticContext(context),
            )
        };
        ir.collect_errors();
        work(ir)
    }

    pub(super) fn context(&self) -> LLVMContextRef {
        // SAFETY: a module that has been lent is alive.
        self.own_context.as_ref().map_or_else(|| unsafe { core::LLVMGetModuleContext(self.module) }, Context::raw)
    }

    /// The module that `generate` makes in the context that it is given.
    ///
    /// # Safety
    ///
    /// That module must be ours to keep, and must pass the verifier.
    #[cfg(feature = "_mlir")]
    pub unsafe fn generate(
        name: &str,
        generate: impl FnOnce(LLVMContextRef) -> Result<LLVMModuleRef, Error>,
    ) -> Result<Self, Error> {
        let mut ir = Self::empty(name);
        ir.module = generate(ir.context())?;
        // As in MLIR's engine, the target's layout replaces whatever the translation has written.
        ir.retarget(target::layout()?);
        Ok(ir)
    }

    /// Gives the module this machine's triple, and a data layout.
    pub(super) fn retarget(&self, layout: &CStr) {
        let triple = llvm::c_name(arch::TRIPLE);
        // SAFETY: the module is alive, and copies both strings.
        unsafe {
            core::LLVMSetTarget(self.module, triple.as_ptr());
            core::LLVMSetDataLayout(self.module, layout.as_ptr());
        }
    }

    pub fn module(&self) -> impl std::ops::Deref<Target = Module<'_>> {
        // SAFETY: the module lives as long as the context, which frees it.
        ManuallyDrop::new(unsafe { Module::new(self.module) })
    }

    /// Reads the body of one of the module's functions, unless that has been done.
    pub fn read_body(&self, function: Global<'_>) -> Result<(), String> {
        // SAFETY: the value is alive, and the error is ours.
        unsafe { llvm::take_error(llvm::jitsan_read_body(function.raw())) }
    }

    pub fn read_all_bodies(&mut self) -> Result<(), String> {
        if !mem::take(&mut self.has_unread_bodies) {
            return Ok(());
        }
        // SAFETY: the module is alive, and the error is ours.
        unsafe { llvm::take_error(llvm::jitsan_read_all_bodies(self.module)) }.and_then(|()| verify(&self.module()))
    }

    /// The errors that have gone to the diagnostic handler since the last call.
    pub fn check(&self) -> Result<(), String> {
        let errors = self.errors.take();
        if errors.is_empty() { Ok(()) } else { Err(errors.join("\n")) }
    }
}
