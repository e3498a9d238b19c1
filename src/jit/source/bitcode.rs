//! Turns bitcode that is not trusted into text.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Once;

use inkwell::context::Context;
use sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use sys::prelude::LLVMDiagnosticInfoRef;
use sys::{LLVMDiagnosticSeverity, core};

use super::{ir, untrusted};
use crate::jit::error::Error;
use crate::jit::llvm::sys;

/// Whether LLVM takes these bytes for bitcode, bare or in its wrapper.
pub fn has_magic(bytes: &[u8]) -> bool {
    matches!(bytes.first_chunk(), Some(b"BC\xc0\xde" | b"\xde\xc0\x17\x0b"))
}

pub fn disassemble(name: &str, bitcode: &[u8]) -> Result<Vec<u8>, Error> {
    static WARM: Once = Once::new();
    WARM.call_once(|| {
        let empty = ir::bitcode(&Context::create().create_module(""));
        // SAFETY: a module that LLVM has just written draws no complaint.
        unsafe { core::LLVMDisposeMessage(print(&Context::create(), &empty, &|_| ())) };
    });
    // SAFETY: only LLVM allocates, a complaint does not return, and LLVM gives a C string.
    unsafe {
        untrusted::as_text(name, bitcode.len(), |answer| {
            let context = Context::create();
            let text = print(&context, bitcode, &|message| answer.complain(message.to_bytes()));
            answer.text(CStr::from_ptr(text).to_bytes())
        })
    }
}

/// Reads, verifies and prints a module. The result is for `LLVMDisposeMessage`.
///
/// # Safety
///
/// `complain` must not return, if the bitcode can draw a complaint.
unsafe fn print(context: &Context, bitcode: &[u8], complain: &dyn Fn(&CStr)) -> *mut std::ffi::c_char {
    extern "C" fn on_diagnostic(info: LLVMDiagnosticInfoRef, complain: *mut c_void) {
        // SAFETY: LLVM passes a live diagnostic, and the `complain` below.
        unsafe {
            if core::LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
                (*complain.cast::<&dyn Fn(&CStr)>())(CStr::from_ptr(core::LLVMGetDiagInfoDescription(info)));
            }
        }
    }

    let (mut module, mut message) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the buffer borrows bytes that outlive it. A reader that fails has complained, so there is a module.
    unsafe {
        let data = (&raw const complain).cast_mut().cast();
        core::LLVMContextSetDiagnosticHandler(context.raw(), Some(on_diagnostic), data);
        let buffer =
            core::LLVMCreateMemoryBufferWithMemoryRange(bitcode.as_ptr().cast(), bitcode.len(), c"".as_ptr(), 0);
        sys::bit_reader::LLVMParseBitcodeInContext2(context.raw(), buffer, &raw mut module);
        core::LLVMDisposeMemoryBuffer(buffer);
        if LLVMVerifyModule(module, LLVMVerifierFailureAction::LLVMReturnStatusAction, &raw mut message) != 0 {
            complain(CStr::from_ptr(message));
        }
        core::LLVMDisposeMessage(message);
        core::LLVMContextSetDiagnosticHandler(context.raw(), None, ptr::null_mut());
        core::LLVMPrintModuleToString(module)
    }
}
