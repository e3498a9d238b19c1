//! One module in a context of its own, which collects the errors that LLVM reports on it.

#![expect(unsafe_code, reason = "calls into LLVM that inkwell lacks, or that may report fatal errors")]

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::{ptr, slice};

use inkwell::context::Context;
use inkwell::module::Module;
use sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use sys::prelude::{LLVMContextRef, LLVMDiagnosticInfoRef, LLVMMemoryBufferRef, LLVMModuleRef};
use sys::{LLVMDiagnosticSeverity, core};

use crate::arch;
use crate::jit::error::Error;
use crate::jit::llvm::{self, Fatal, sys};
use crate::jit::target;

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

/// The module must have passed [`verify`].
pub fn bitcode(module: &Module<'_>) -> Vec<u8> {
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

pub struct Ir<'a> {
    pub name: &'a str,
    /// It owns the module. Both are leaked if LLVM reports a fatal error.
    context: Option<Context>,
    pub(super) module: LLVMModuleRef,
    /// Without a handler, LLVM prints an error such as bad inline assembly and exits.
    errors: Box<RefCell<Vec<String>>>,
}

extern "C" fn on_diagnostic(info: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the `errors` of the `Ir` that owns the context.
    unsafe {
        if core::LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let message = llvm::take_message(core::LLVMGetDiagInfoDescription(info));
            (*errors.cast::<RefCell<Vec<String>>>()).borrow_mut().push(message);
        }
    }
}

impl<'a> Ir<'a> {
    /// A context that has no module yet.
    pub(super) fn empty(name: &'a str) -> Self {
        let (context, errors) = (Context::create(), Box::<RefCell<Vec<String>>>::default());
        // SAFETY: `errors` is dropped after the context.
        unsafe {
            let errors = (&raw const *errors).cast_mut().cast();
            core::LLVMContextSetDiagnosticHandler(context.raw(), Some(on_diagnostic), errors);
        }
        Self { name, context: Some(context), module: ptr::null_mut(), errors }
    }

    pub(super) fn context(&self) -> LLVMContextRef {
        self.context.as_ref().map_or(ptr::null_mut(), Context::raw)
    }

    /// The module that `generate` makes in the context that it is given.
    ///
    /// # Safety
    ///
    /// That module must be ours to keep, and must pass the verifier.
    #[cfg(feature = "mlir22")]
    pub unsafe fn generate(
        name: &'a str,
        generate: impl FnOnce(LLVMContextRef) -> Result<LLVMModuleRef, Error>,
    ) -> Result<Self, Error> {
        let mut ir = Self::empty(name);
        ir.module = generate(ir.context())?;
        ir.retarget()?;
        Ok(ir)
    }

    pub(super) fn retarget(&self) -> Result<(), Error> {
        let (triple, layout) = (llvm::c_name(arch::TRIPLE), target::layout()?);
        // SAFETY: the module is alive, and copies both strings.
        unsafe {
            core::LLVMSetTarget(self.module, triple.as_ptr());
            core::LLVMSetDataLayout(self.module, layout.as_ptr());
        }
        Ok(())
    }

    pub fn module(&self) -> impl std::ops::Deref<Target = Module<'_>> {
        // SAFETY: the module lives as long as the context, which frees it.
        ManuallyDrop::new(unsafe { Module::new(self.module) })
    }

    /// Whether LLVM has reported a fatal error. Nothing that it was working on may be freed then.
    pub fn is_abandoned(&self) -> bool {
        self.context.is_none()
    }

    /// Adds the errors that went to the diagnostic handler to a guarded call's own.
    pub fn outcome<R>(&mut self, result: Result<R, Fatal>) -> Result<R, String> {
        let mut errors = self.errors.take();
        match result {
            Ok(value) if errors.is_empty() => return Ok(value),
            Ok(_) => {}
            Err(Fatal(message)) => {
                mem::forget(self.context.take());
                errors.push(message);
            }
        }
        Err(errors.join("\n"))
    }
}
