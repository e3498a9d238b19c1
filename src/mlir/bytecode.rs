//! Turns bytecode that is not trusted into text.

#![expect(unsafe_code, reason = "calls into MLIR")]

use std::ffi::c_void;
use std::ptr;
use std::sync::Once;

use super::context::Context;
use super::sys::{self, StringRef};
use crate::jit::Error;
use crate::jit::untrusted::{self, Answer};

pub(super) fn has_magic(bytes: &[u8]) -> bool {
    bytes.starts_with(b"ML\xefR")
}

/// The text has every location, and is in the generic form, which every operation can be printed in and read from.
pub(super) fn disassemble(name: &str, bytecode: &[u8], adds_module: bool) -> Result<Vec<u8>, Error> {
    unsafe extern "C" fn reply(is_text: bool, said: StringRef, answer: *const c_void) {
        // SAFETY: the shim passes a live string, and the `answer` below.
        let (said, answer) = unsafe { (said.bytes().unwrap_or_default(), &*answer.cast::<Answer>()) };
        if is_text { answer.text(said) } else { answer.complain(said) }
    }

    // A dialect sets up its statics when it is first loaded.
    static WARM: Once = Once::new();
    WARM.call_once(|| {
        let context = Context::new();
        // SAFETY: the context is alive.
        unsafe { sys::mlirContextLoadAllAvailableDialects(context.0) };
    });
    let (context, source, file) = (Context::new(), StringRef::new(bytecode), StringRef::new(name));
    // SAFETY: only MLIR allocates, and the context and both strings are alive.
    unsafe {
        untrusted::as_text(name, bytecode.len(), |answer| {
            sys::jitsan_mlir_print(context.0, source, file, adds_module, reply, ptr::from_ref(answer).cast());
        })
    }
}
