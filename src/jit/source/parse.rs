//! Reads IR from text or from bitcode, and refuses what this machine cannot run.

#![expect(unsafe_code, reason = "calls LLVM's parsers, which may report fatal errors")]

use std::ptr;
use std::sync::Once;

use inkwell::context::Context;
use sys::core;

use super::ir::{self, Ir};
use super::{isolation, nesting};
use crate::arch;
use crate::jit::error::Error;
use crate::jit::llvm::{self, sys};
use crate::jit::target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Bitcode,
    /// Bitcode that this process has just written, and that therefore cannot be damaged.
    OwnBitcode,
}

pub fn parse<'a>(name: &'a str, format: Format, bytes: &[u8]) -> Result<Ir<'a>, Error> {
    // Found out first: the child that reads bitcode must take no lock.
    target::layout()?;
    if format != Format::Bitcode {
        return read(name, format, bytes);
    }
    read(name, Format::Text, &disassemble(name, bytes)?).map_err(|error| match error {
        Error::Parse { message, .. } => Error::invalid(name, message),
        other => other,
    })
}

fn read<'a>(name: &'a str, format: Format, bytes: &[u8]) -> Result<Ir<'a>, Error> {
    if format == Format::Text {
        nesting::check(name, bytes, b";")?;
    }
    let mut ir = Ir::empty(name);
    let (raw, c_name) = (ir.context(), llvm::c_name(name));
    let (mut module, mut message) = (ptr::null_mut(), ptr::null_mut());
    let (module_out, message_out) = (&raw mut module, &raw mut message);
    // SAFETY: the buffer is a copy, which the text parser consumes and the bitcode reader is done with when it
    // returns. The guarded calls own nothing.
    let parsed = unsafe {
        let buffer =
            core::LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), c_name.as_ptr());
        if format == Format::Text {
            #[allow(deprecated, reason = "its successor is not in LLVM 19")]
            llvm::guard(move || sys::ir_reader::LLVMParseIRInContext(raw, buffer, module_out, message_out))
        } else {
            let parsed = llvm::guard(move || sys::bit_reader::LLVMParseBitcodeInContext2(raw, buffer, module_out));
            core::LLVMDisposeMemoryBuffer(buffer);
            parsed
        }
    };
    ir.module = module;
    if ir.outcome(parsed).map_err(|message| Error::invalid(name, message))? != 0 {
        // SAFETY: the parser's message is ours.
        return Err(parse_error(name, &c_name.to_string_lossy(), &unsafe { llvm::take_message(message) }));
    }

    let stated = ir.module().get_triple().as_str().to_string_lossy().into_owned();
    if !suits_this_machine(&stated) {
        return Err(Error::invalid(
            name,
            format!("it was made for {stated}, and this JIT runs {} Linux code", arch::NAME),
        ));
    }
    ir.retarget()?;
    ir::verify(&ir.module()).map_err(|message| Error::invalid(name, message))?;
    Ok(ir)
}

/// Turns bitcode into text in a child process, so that only the text parser, which checks everything, runs in ours.
fn disassemble(name: &str, bytes: &[u8]) -> Result<Vec<u8>, Error> {
    const TEXT: u8 = b'+';
    const COMPLAINT: u8 = b'-';

    // A child forked while another thread was setting LLVM's statics up would wait for them for ever.
    static WARM: Once = Once::new();
    WARM.call_once(|| drop(read(name, Format::OwnBitcode, &ir::bitcode(&Context::create().create_module("")))));

    let answer = isolation::in_child(bytes.len(), || match read(name, Format::Bitcode, bytes) {
        Ok(ir) => [ir.module().print_to_string().to_bytes(), &[TEXT]].concat(),
        Err(Error::Invalid { message, .. }) => [message.as_bytes(), &[COMPLAINT]].concat(),
        Err(other) => [other.to_string().as_bytes(), &[COMPLAINT]].concat(),
    });
    let answer = answer.map_err(|why| Error::compile(name, format!("cannot fork to read the bitcode: {why}")))?;
    let mut answer = answer.unwrap_or_default();
    match answer.pop() {
        Some(TEXT) => Ok(answer),
        Some(COMPLAINT) => Err(Error::invalid(name, String::from_utf8_lossy(&answer))),
        _ => Err(Error::invalid(name, "the bitcode is damaged, and crashes or hangs LLVM's reader")),
    }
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
