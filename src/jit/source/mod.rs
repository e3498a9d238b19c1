//! The things that a JIT can be given, and the checks that they pass before LLVM works on them.

pub mod ir;
mod isolation;
pub mod nesting;
pub mod object;
pub mod parse;
pub mod unwind_tables;

use std::fmt;

use self::parse::Format;

/// Code for a [`Jit`](super::Jit) to add. It owns its bytes, so it can go to any thread.
///
/// The name appears in errors. A `&inkwell::module::Module` converts into a source, and is left as it was.
#[derive(Clone)]
pub struct Source {
    pub(super) name: String,
    /// `None` for an object.
    pub(super) format: Option<Format>,
    /// The verifier's complaint, for a module that could not be copied because it is broken.
    pub(super) bytes: Result<Vec<u8>, String>,
}

impl Source {
    /// LLVM IR as text. A byte-order mark and CRLF line ends make no difference.
    pub fn ir(name: impl Into<String>, text: impl Into<Vec<u8>>) -> Self {
        let mut text = text.into();
        if text.starts_with("\u{feff}".as_bytes()) {
            text.drain(.."\u{feff}".len());
        }
        // LLVM skips a carriage return between tokens, but keeps one inside a string that spans lines.
        text.dedup_by(|next, kept| {
            let is_crlf = (*kept, *next) == (b'\r', b'\n');
            if is_crlf {
                *kept = b'\n';
            }
            is_crlf
        });
        Self { name: name.into(), format: Some(Format::Text), bytes: Ok(text) }
    }

    /// LLVM bitcode.
    ///
    /// LLVM's reader can crash on a damaged file, so this source is read in a forked child.
    pub fn bitcode(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), format: Some(Format::Bitcode), bytes: Ok(bytes.into()) }
    }

    /// A relocatable x86-64 ELF object, compiled with `-fPIC`.
    pub fn object(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), format: None, bytes: Ok(bytes.into()) }
    }

    /// An object, bitcode or text, whichever its first bytes say.
    pub fn detect(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        match bytes.first_chunk() {
            Some(b"\x7fELF") => Self::object(name, bytes),
            Some(b"BC\xc0\xde" | b"\xde\xc0\x17\x0b") => Self::bitcode(name, bytes),
            _ => Self::ir(name, bytes),
        }
    }
}

impl From<&inkwell::module::Module<'_>> for Source {
    fn from(module: &inkwell::module::Module<'_>) -> Self {
        let name = module.get_name().to_string_lossy().into_owned();
        Self { name, format: Some(Format::OwnBitcode), bytes: ir::verify(module).map(|()| ir::bitcode(module)) }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("name", &self.name).field("format", &self.format).finish_non_exhaustive()
    }
}
