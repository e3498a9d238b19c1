//! MLIR source, parsed and lowered.

#![expect(unsafe_code, reason = "calls into MLIR")]

use std::fmt;
use std::sync::Once;

use super::bytecode;
use super::context::Context;
use super::diagnostics::{self, Complaint, ContextOwner, SourceLocation};
use super::sys::{self, StringRef};
use super::translate::Translation;
use crate::jit::nesting::{self, Language};
use crate::jit::{Error, stack};
use crate::text;

/// An MLIR module in a context of its own, which knows all of MLIR's dialects and passes.
pub struct Module {
    name: String,
    operation: sys::Operation,
    context: Context,
    link_nested: bool,
    has_lines: bool,
}

// SAFETY: it owns its context, which has no tie to a thread.
unsafe impl Send for Module {}

impl Module {
    /// Parses and verifies text or bytecode. The name is the file that errors and debuggers show.
    ///
    /// In text, a byte-order mark, UTF-16 and CRLF line ends make no difference. MLIR's reader can crash on damaged
    /// bytecode, so that is read in a forked child, as [bitcode](crate::jit::Source::bitcode) is.
    pub fn parse(name: impl Into<String>, source: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::parse_top_level(name.into(), source.as_ref(), true)
    }

    /// As [`parse`](Self::parse), but bytecode is read in this process, which is quicker.
    ///
    /// # Safety
    ///
    /// If the source is bytecode, it must be as MLIR wrote it.
    pub unsafe fn parse_unchecked(name: impl Into<String>, source: impl AsRef<[u8]>) -> Result<Self, Error> {
        if !bytecode::has_magic(source.as_ref()) {
            return Self::parse(name, source);
        }
        // SAFETY: the caller guarantees that the bytecode is whole.
        unsafe { Self::read(name.into(), source.as_ref(), true, Context::new()) }
    }

    /// Unless it `adds_module`, the source's one operation is taken as it is, whatever that is.
    pub(crate) fn parse_top_level(name: String, source: &[u8], adds_module: bool) -> Result<Self, Error> {
        let mut text = if bytecode::has_magic(source) { source.to_vec() } else { text::decode(source) };
        if bytecode::has_magic(&text) {
            text = bytecode::disassemble(&name, &text, adds_module)?;
        }
        nesting::check(&name, &text, Language::Mlir)?;
        // SAFETY: it is text.
        unsafe { Self::read(name, &text, adds_module, Context::new()) }
    }

    /// Parses text from another project's MLIR, which may have left attributes of its own dialects in it.
    pub(super) fn parse_foreign(name: String, text: &[u8]) -> Result<Self, Error> {
        if bytecode::has_magic(text) {
            return Err(Error::invalid(&name, "it is bytecode, and not text"));
        }
        nesting::check(&name, text, Language::Mlir)?;
        let context = Context::new();
        // SAFETY: the context is alive, and the source is text.
        unsafe {
            sys::mlirContextSetAllowUnregisteredDialects(context.0, true);
            Self::read(name, text, true, context)
        }
    }

    /// # Safety
    ///
    /// If `source` is bytecode, it must be as MLIR wrote it.
    unsafe fn read(name: String, source: &[u8], adds_module: bool, context: Context) -> Result<Self, Error> {
        // SAFETY: the context and both strings are alive.
        let parsed = stack::run(|| unsafe {
            let parse =
                || sys::jitsan_mlir_parse(context.0, StringRef::new(source), StringRef::new(&name), adds_module);
            diagnostics::during(context.0, ContextOwner::Us, parse)
        });
        let (operation, complaints) = parsed.map_err(|message| Error::compile(&name, message))?;
        if !operation.0.is_null() {
            return Ok(Self { name, operation, context, link_nested: false, has_lines: false });
        }
        Err(match complaints.into_iter().next() {
            Some(Complaint { place: SourceLocation { file, line, column }, message }) => {
                Error::Parse { file, line, column, message }
            }
            None => Error::invalid(&name, "MLIR cannot read it"),
        })
    }

    /// Runs passes, written as for mlir-opt's `--pass-pipeline`. The outer `builtin.module(…)` may be left out.
    pub fn lower(self, pipeline: &str) -> Result<Self, Error> {
        static PASSES: Once = Once::new();
        const ANCHOR: &str = "builtin.module";

        let passes = [ANCHOR, "any"].iter().find_map(|anchor| inside(anchor, pipeline)).unwrap_or(pipeline);
        nesting::check("the pass pipeline", passes.as_bytes(), Language::Mlir)?;
        // SAFETY: the module, its context and the strings are alive, and the pass manager is ours.
        let outcome = stack::run(|| unsafe {
            PASSES.call_once(|| sys::mlirRegisterAllPasses());
            let manager = sys::mlirPassManagerCreateOnOperation(self.context.0, StringRef::new(ANCHOR));
            let (inner, mut parsed) = (sys::mlirPassManagerGetAsOpPassManager(manager), false);
            let refusal = sys::printed(|printer, data| {
                parsed = sys::mlirOpPassManagerAddPipeline(inner, StringRef::new(passes), printer, data).0 != 0;
            });
            let run = || parsed && sys::mlirPassManagerRunOnOp(manager, self.operation).0 != 0;
            let outcome = match diagnostics::during(self.context.0, ContextOwner::Us, run) {
                (true, _) => Ok(()),
                _ if !parsed => Err(String::from_utf8_lossy(&refusal).trim_end().to_owned()),
                (_, complaints) if complaints.is_empty() => Err("a pass failed without saying why".to_owned()),
                (_, complaints) => Err(diagnostics::describe(&complaints)),
            };
            sys::mlirPassManagerDestroy(manager);
            outcome
        });
        outcome.flatten().map_err(|message| Error::Pipeline { file: self.name.clone(), message })?;
        Ok(self)
    }

    /// Gives the lowered functions line tables, so that `break FILE.mlir:LINE` works. Call it after the last `lower`.
    pub fn with_line_tables(self) -> Result<Self, Error> {
        let mut module = self.lower("ensure-debug-info-scope-on-llvm-func")?;
        module.has_lines = true;
        Ok(module)
    }

    /// Has the one module that is nested in this one compiled with it, as mlir-runner's `--link-nested-modules` does.
    #[must_use]
    pub fn with_nested_module_linked(mut self) -> Self {
        self.link_nested = true;
        self
    }

    #[cfg(feature = "cli")]
    pub(crate) fn is_symbol_table(&self) -> bool {
        // SAFETY: the operation is alive, and a table is ours.
        unsafe {
            let table = sys::mlirSymbolTableCreate(self.operation);
            (!table.is_null()).then(|| sys::mlirSymbolTableDestroy(table)).is_some()
        }
    }

    pub(super) fn translation(&self) -> Translation<'_> {
        // SAFETY: the module is verified, and it is not `Sync`, so nothing else uses it while it is borrowed.
        let mut translation = unsafe { Translation::new(self.operation, ContextOwner::Us) };
        translation.name.clone_from(&self.name);
        (translation.link_nested, translation.has_lines) = (self.link_nested, self.has_lines);
        translation
    }
}

/// What is in the brackets of `ANCHOR(…)`, if that is all of `pipeline`.
fn inside<'a>(anchor: &str, pipeline: &'a str) -> Option<&'a str> {
    let inside = pipeline.trim().strip_prefix(anchor)?.trim_start().strip_prefix('(')?.strip_suffix(')')?;
    let step = |depth: isize, letter: char| Some(depth + isize::from(letter == '(') - isize::from(letter == ')'));
    inside.chars().try_fold(0, |depth, letter| step(depth, letter).filter(|&depth| depth >= 0)).map(|_| inside)
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its context goes after it.
        unsafe { sys::mlirOperationDestroy(self.operation) };
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("name", &self.name).finish_non_exhaustive()
    }
}
