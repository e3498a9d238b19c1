//! Turns bitcode into text in a forked child, so that only the text parser, which checks everything, runs in our
//! process.
//!
//! LLVM's bitcode reader trusts its input. One wrong bit can make it corrupt the heap or ask for all memory.
//!
//! The child has no other threads, so a lock that one of them held is never released there. The child therefore makes
//! no use of Rust's allocator, which can be anything. It does use `malloc`, which guards its locks across a fork.

#![expect(unsafe_code, reason = "forks, and calls into LLVM")]

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ptr;
use std::sync::Once;

use inkwell::context::Context;
use sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use sys::prelude::LLVMDiagnosticInfoRef;
use sys::{LLVMDiagnosticSeverity, core};

use super::ir;
use crate::jit::error::Error;
use crate::jit::llvm::sys;
use crate::jit::{address_space, stack};
use crate::shared_library::file_in_memory;

/// What the child may use, beyond what it inherits: these, and more for each MiB of input.
const SECONDS: u64 = 20;
const SECONDS_PER_MIB: u64 = 2;
const MEMORY: u64 = 512 << 20;
const MEMORY_PER_MIB: u64 = 128 << 20;

/// The child's answer ends with a NUL, which its text cannot hold, and one of these. An exit status would not do, since
/// the host may ignore SIGCHLD or reap every child.
const TEXT: u8 = b'+';
const COMPLAINT: u8 = b'-';

pub fn disassemble(name: &str, bitcode: &[u8]) -> Result<Vec<u8>, Error> {
    // A child forked while another thread was setting LLVM's statics up would wait for them for ever.
    static WARM: Once = Once::new();
    WARM.call_once(|| {
        let empty = ir::bitcode(&Context::create().create_module(""));
        // SAFETY: a module that LLVM has just written draws no complaint.
        unsafe {
            let context = Context::create();
            core::LLVMDisposeMessage(print(&context, &empty, &|_| ()));
        }
    });
    let mut answer =
        in_child(bitcode).map_err(|why| Error::compile(name, format!("cannot fork to read the bitcode: {why}")))?;
    let ending = answer.split_off(answer.len().saturating_sub(2));
    match ending[..] {
        [0, TEXT] => Ok(answer),
        [0, COMPLAINT] => Err(Error::invalid(name, String::from_utf8_lossy(&answer).trim_end())),
        _ => Err(Error::invalid(name, "the bitcode is damaged, and crashes or hangs LLVM's reader")),
    }
}

fn in_child(bitcode: &[u8]) -> io::Result<Vec<u8>> {
    let mebibytes = bitcode.len() as u64 >> 20;
    let memory = address_space::in_use().saturating_add(MEMORY + MEMORY_PER_MIB * mebibytes);
    let mut file = file_in_memory("answer", &[])?;
    // SAFETY: the child never returns into the caller's code, and nor does its complaint return into LLVM.
    unsafe {
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                confine(memory, SECONDS + SECONDS_PER_MIB * mebibytes);
                let complain = |message: &CStr| answer(&file, message, COMPLAINT);
                let text = stack::on_fatal_error(&complain, || print(&Context::create(), bitcode, &complain));
                answer(&file, CStr::from_ptr(text), TEXT);
            }
            child => {
                let interrupted = || io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
                while libc::waitpid(child, ptr::null_mut(), 0) < 0 && interrupted() {}
            }
        }
    }
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Ends the child.
fn answer(mut file: &File, text: &CStr, kind: u8) {
    let _ = file.write_all(text.to_bytes_with_nul()).and_then(|()| file.write_all(&[kind]));
    // SAFETY: it runs none of the host's exit handlers.
    unsafe { libc::_exit(0) }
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

/// Makes the child die quietly and soon, if it is going to.
fn confine(memory: u64, seconds: u64) {
    // SAFETY: these calls change only this process's own settings, and it is about to end.
    unsafe {
        let mut nothing_blocked = std::mem::zeroed();
        libc::sigemptyset(&raw mut nothing_blocked);
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &raw const nothing_blocked, ptr::null_mut());
        libc::close(libc::STDERR_FILENO);
        libc::alarm(seconds.try_into().unwrap_or(u32::MAX));
    }
    address_space::confine(memory);
}
