//! The things that a JIT can be given, and the checks that they pass before LLVM works on them.

pub mod archive;
pub mod bitcode;
pub mod globals;
pub mod ir;
pub mod nesting;
pub mod object;
pub mod parse;
pub mod untrusted;

use std::fmt;

use self::parse::Format;
use super::error::Error;
use super::target::OptLevel;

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
    pub(super) level: Option<OptLevel>,
    pub(super) passes: Option<String>,
}

impl Source {
    fn new(name: String, format: Option<Format>, bytes: Result<Vec<u8>, String>) -> Self {
        Self { name, format, bytes, level: None, passes: None }
    }

    pub(super) fn bytes(&self) -> Result<&[u8], Error> {
        self.bytes.as_deref().map_err(|message| Error::invalid(&self.name, message))
    }

    /// LLVM IR as text. A byte-order mark, UTF-16 and CRLF line ends make no difference.
    pub fn ir(name: impl Into<String>, text: impl Into<Vec<u8>>) -> Self {
        let bytes = text.into();
        let text = if bitcode::has_magic(&bytes) { bytes } else { crate::text::decode(&bytes) };
        // LLVM's parser of text would hand bitcode to its reader unchecked.
        let format = if bitcode::has_magic(&text) { Format::Bitcode } else { Format::Text };
        Self::new(name.into(), Some(format), Ok(text))
    }

    /// LLVM bitcode.
    ///
    /// LLVM's reader can crash on a damaged file, so this source is read in a forked child. That needs a `malloc` that
    /// survives a fork, as the common ones do. With an [`Isolation`](super::Isolation), nothing is forked.
    /// [`bitcode_unchecked`](Self::bitcode_unchecked) is quicker.
    pub fn bitcode(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(name.into(), Some(Format::Bitcode), Ok(bytes.into()))
    }

    /// LLVM bitcode that is read in this process, with no check but the verifier's.
    ///
    /// A [lazy](super::Namespace::add_lazy) module then reads and verifies each function at its first call.
    ///
    /// # Safety
    ///
    /// The bytes must be as LLVM wrote them.
    #[expect(unsafe_code, reason = "the caller vouches for the bytes")]
    pub unsafe fn bitcode_unchecked(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self::bitcode(name, bytes).trusted()
    }

    /// A relocatable ELF object for this CPU, compiled with `-fPIC`.
    pub fn object(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(name.into(), None, Ok(bytes.into()))
    }

    /// An object, bitcode or text, whichever its first bytes say.
    pub fn detect(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        if bytes.starts_with(b"\x7fELF") { Self::object(name, bytes) } else { Self::ir(name, bytes) }
    }

    /// As [`detect`](Self::detect), but bitcode is taken as by [`bitcode_unchecked`](Self::bitcode_unchecked).
    ///
    /// # Safety
    ///
    /// If the bytes are bitcode, they must be as LLVM wrote them.
    #[expect(unsafe_code, reason = "the caller vouches for the bytes")]
    pub unsafe fn detect_unchecked(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self::detect(name, bytes).trusted()
    }

    fn trusted(self) -> Self {
        Self { format: self.format.map(Format::trusted), ..self }
    }

    /// How hard to optimise this module, in place of the JIT's level. An object is compiled already.
    #[must_use]
    pub fn opt_level(self, level: OptLevel) -> Self {
        Self { level: Some(level), ..self }
    }

    /// The IR passes for this module, in place of the JIT's. See [`Builder::passes`](super::Builder::passes).
    #[must_use]
    pub fn passes(self, pipeline: impl Into<String>) -> Self {
        Self { passes: Some(pipeline.into()), ..self }
    }
}

impl From<&inkwell::module::Module<'_>> for Source {
    fn from(module: &inkwell::module::Module<'_>) -> Self {
        let name = module.get_name().to_string_lossy().into_owned();
        Self::new(name, Some(Format::VerifiedBitcode), ir::verified_bitcode(module))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("name", &self.name).field("format", &self.format).finish_non_exhaustive()
    }
}
