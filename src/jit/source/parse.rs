//! Reads IR from text or from bitcode, and refuses what this machine cannot run.

#![expect(unsafe_code, reason = "calls LLVM's parsers, which may report fatal errors")]

use std::ffi::CString;
use std::ptr;

use inkwell::targets::{ByteOrdering, TargetData};
use serde::{Deserialize, Serialize};
use sys::core;

use super::bitcode;
use super::ir::{self, Ir};
use super::nesting::{self, Language};
use crate::arch;
use crate::jit::error::Error;
use crate::jit::llvm::{self, sys};
use crate::jit::{stack, target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Text,
    Bitcode,
    /// Bitcode that is read in this process: the user vouches for it, or this is a worker.
    TrustedBitcode,
    /// Bitcode that we have written of a module that had passed the verifier.
    VerifiedBitcode,
}

impl Format {
    /// The same format, with bitcode read in this process.
    pub fn trusted(self) -> Self {
        if self == Self::Bitcode { Self::TrustedBitcode } else { self }
    }
}

/// When the bodies of a module's functions are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bodies {
    Now,
    /// At [`Ir::read_body`], if the format allows that. Such a body is not verified.
    Later,
}

pub fn parse(name: &str, format: Format, bytes: &[u8], bodies: Bodies) -> Result<Ir, Error> {
    if format == Format::Bitcode {
        return parse(name, Format::Text, &bitcode::disassemble(name, bytes)?, bodies).map_err(|error| match error {
            Error::Parse { message, .. } => Error::invalid(name, message),
            other => other,
        });
    }
    // SAFETY: the work owns its context, and starts no thread.
    unsafe { stack::guard(name, || read(name, format, bytes, bodies)) }
        .map_err(|message| Error::invalid(name, message))?
}

fn read(name: &str, format: Format, bytes: &[u8], bodies: Bodies) -> Result<Ir, Error> {
    if format == Format::Text {
        nesting::check(name, bytes, Language::Llvm)?;
    }
    let mut ir = Ir::empty(name);
    let (context, c_name) = (ir.context(), llvm::c_name(name));
    let mut message = ptr::null_mut();
    // With assertions on, LLVM refuses to copy a module that it has not read to the end.
    ir.has_unread_bodies = format != Format::Text && bodies == Bodies::Later && env!("JITSAN_LLVM_ASSERTS") == "OFF";
    // SAFETY: the buffer is a copy. The first two readers consume it, and the third is done with it when it returns.
    let failed = unsafe {
        let buffer =
            core::LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), c_name.as_ptr());
        if format == Format::Text {
            #[allow(deprecated, reason = "its successor is not in LLVM 19")]
            sys::ir_reader::LLVMParseIRInContext(context, buffer, &raw mut ir.module, &raw mut message)
        } else if ir.has_unread_bodies {
            sys::bit_reader::LLVMGetBitcodeModuleInContext2(context, buffer, &raw mut ir.module)
        } else {
            let failed = sys::bit_reader::LLVMParseBitcodeInContext2(context, buffer, &raw mut ir.module);
            core::LLVMDisposeMemoryBuffer(buffer);
            failed
        }
    };
    ir.check().map_err(|message| Error::invalid(name, message))?;
    if failed != 0 {
        // SAFETY: the parser's message is ours.
        return Err(parse_error(name, &c_name.to_string_lossy(), &unsafe { llvm::take_message(message) }));
    }

    // Our own bitcode leaves the name out, so that the cache does not tell modules apart by it.
    if ir.module().get_source_file_name().is_empty() {
        ir.module().set_source_file_name(&c_name.to_string_lossy());
    }
    adapt(&ir)?;
    if format != Format::VerifiedBitcode {
        ir::verify(&ir.module()).map_err(|message| Error::invalid(name, message))?;
    }
    Ok(ir)
}

/// Gives a module this machine's triple and a layout, unless it has been made for another.
pub fn adapt(ir: &Ir) -> Result<(), Error> {
    let name = &ir.name;
    let stated = ir.module().get_triple().as_str().to_string_lossy().into_owned();
    if !suits_this_machine(&stated) {
        return Err(Error::invalid(
            name,
            format!("it was made for {stated}, and this JIT runs {} Linux code", arch::NAME),
        ));
    }
    let stated = ir.module().get_data_layout().as_str().to_string_lossy().into_owned();
    ir.retarget(&layout_for(name, &stated)?);
    Ok(())
}

/// A module's own layout is kept, since its front end has computed offsets by it. Only the mangling is always ELF's.
fn layout_for(name: &str, stated: &str) -> Result<CString, Error> {
    let ours = target::layout()?;
    if stated.is_empty() || stated.as_bytes() == ours.to_bytes() {
        return Ok(ours.to_owned());
    }
    // The parser has accepted it, so LLVM does not refuse it here.
    let layout = TargetData::create(stated);
    let has_our_pointers = layout.get_pointer_byte_size(None) as usize == size_of::<usize>();
    if !has_our_pointers || layout.get_byte_ordering() != ByteOrdering::LittleEndian {
        let message =
            format!("its data layout `{stated}` is not little-endian with 64-bit pointers, as {} is", arch::NAME);
        return Err(Error::invalid(name, message));
    }
    let kept: Vec<_> = stated.split('-').filter(|part| !part.starts_with("m:")).chain(["m:e"]).collect();
    Ok(llvm::c_name(&kept.join("-")))
}

/// Takes apart LLVM's `FILE:LINE:COLUMN: error: MESSAGE`.
fn parse_error(name: &str, printed_as: &str, text: &str) -> Error {
    let located = || {
        let mut parts = text.strip_prefix(printed_as)?.strip_prefix(':')?.splitn(3, ':');
        let (line, column) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let message = parts.next()?.trim_start().trim_start_matches("error: ").to_owned();
        Some(Error::Parse { file: name.to_owned(), line, column, message })
    };
    located().unwrap_or_else(|| Error::invalid(name, text))
}

/// Other systems have other sizes and calling conventions. A triple may also leave the system open.
fn suits_this_machine(triple: &str) -> bool {
    let mut parts = triple.split('-');
    let is_ours = |part: &str| matches!(part, "unknown" | "none" | "pc" | "elf");
    triple.is_empty()
        || (parts.next() == arch::TRIPLE.split('-').next()
            && !triple.ends_with("x32")
            && (triple.contains("-linux") || parts.all(is_ours)))
}
