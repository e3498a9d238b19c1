//! From an MLIR module to LLVM IR.

#![expect(unsafe_code, reason = "calls into MLIR and LLVM")]

use std::marker::PhantomData;

use super::diagnostics::{self, ContextOwner, SourceLocation};
use super::sys::{self, Operation, Walk};
use super::wrappers;
use crate::jit::generated::Generator;
use crate::jit::llvm::sys::linker::LLVMLinkModules2;
use crate::jit::llvm::sys::prelude::{LLVMContextRef, LLVMModuleRef};
use crate::jit::{Error, OptLevel, inkwell};

const MODULE: &str = "builtin.module";

/// Partial lowering leaves these around whatever it did not lower, so they are to blame only if nothing else is.
const CAST: &str = "builtin.unrealized_conversion_cast";

/// A borrowed module, and how to translate it.
pub(super) struct Translation<'a> {
    root: Operation,
    owner: ContextOwner,
    pub name: String,
    pub link_nested: bool,
    pub has_lines: bool,
    /// Whether the engine, and not the JIT, is to run the destructors.
    pub gathers_destructors: bool,
    borrow: PhantomData<&'a ()>,
}

impl Translation<'_> {
    /// # Safety
    ///
    /// `root` must be a module that nothing else uses for as long as this lives.
    pub unsafe fn new(root: Operation, owner: ContextOwner) -> Self {
        // SAFETY: the caller guarantees that `root` is a live module.
        let name = unsafe { SourceLocation::of(sys::mlirOperationGetLocation(root)).file };
        Self { root, owner, name, link_nested: false, has_lines: false, gathers_destructors: true, borrow: PhantomData }
    }

    /// `module` is the root or lies inside it.
    fn translate(&self, module: Operation, into: LLVMContextRef) -> Result<LLVMModuleRef, Error> {
        // SAFETY: the module is alive and ours to use, and the translator is given only what verifies.
        let (translated, complaints) = unsafe {
            let context = sys::mlirOperationGetContext(module);
            if self.owner == ContextOwner::Caller {
                sys::jitsan_mlir_add_engine_translations(context);
            }
            diagnostics::during(context, self.owner, || {
                let is_sound = self.owner == ContextOwner::Us || sys::mlirOperationVerify(module);
                is_sound.then(|| sys::mlirTranslateModuleToLLVMIR(module, into))
            })
        };
        let refusal = || match diagnostics::describe(&complaints) {
            nothing if nothing.is_empty() => Error::compile(&self.name, "its LLVM IR does not pass the verifier"),
            message => Error::compile(&self.name, message),
        };
        match translated {
            Some(translated) if !translated.is_null() => Ok(translated),
            Some(_) => Err(self.unlowered(module).unwrap_or_else(refusal)),
            None => Err(Error::invalid(&self.name, diagnostics::describe(&complaints))),
        }
    }

    fn unlowered(&self, module: Operation) -> Option<Error> {
        let (mut culprit, mut cast) = (None, None);
        // SAFETY: the module and all that is in it are alive.
        unsafe {
            sys::walk(module, |operation, name| {
                if name == CAST {
                    cast.get_or_insert_with(|| (operation, name.to_owned()));
                } else if !sys::jitsan_mlir_has_translation(operation) {
                    culprit.get_or_insert_with(|| (operation, name.to_owned()));
                }
                // The translator does not look into nested modules of any dialect.
                if name.ends_with(".module") { Walk::Skip } else { Walk::Advance }
            });
            let (culprit, operation) = culprit.or(cast)?;
            let SourceLocation { file, line, column } = SourceLocation::of(sys::mlirOperationGetLocation(culprit));
            Some(Error::Unlowered { file, line, column, operation })
        }
    }

    fn nested_module(&self) -> Result<Operation, Error> {
        let mut nested = Vec::new();
        // SAFETY: the root is alive.
        unsafe {
            sys::walk(self.root, |operation, name| {
                nested.extend((name == MODULE).then_some(operation));
                Walk::Skip
            });
        }
        match nested[..] {
            [only] => Ok(only),
            _ => Err(Error::invalid(&self.name, "The module must contain exactly one nested module")),
        }
    }
}

// SAFETY: the translator verifies its module and gives it away. Linking and the wrappers keep it valid.
unsafe impl Generator for Translation<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn fingerprint(&self) -> Vec<u8> {
        // SAFETY: the root is alive.
        let mut bytes = sys::printed(|to, data| unsafe { sys::mlirOperationWriteBytecode(self.root, to, data) });
        bytes.extend([self.link_nested, self.gathers_destructors].map(u8::from));
        bytes
    }

    fn generate(&self, context: LLVMContextRef) -> Result<LLVMModuleRef, Error> {
        let nested = self.link_nested.then(|| self.translate(self.nested_module()?, context)).transpose()?;
        let main = self.translate(self.root, context)?;
        // SAFETY: both are in one context, which frees whatever is left in it.
        if nested.is_some_and(|nested| unsafe { LLVMLinkModules2(main, nested) } != 0) {
            return Err(Error::link(&self.name, "it and its nested module define the same symbol"));
        }
        Ok(main)
    }

    fn finish(&self, module: &inkwell::module::Module<'_>) -> Result<(), Error> {
        wrappers::add(module, self.gathers_destructors).map_err(|message| Error::invalid(&self.name, message))
    }

    fn codegen(&self, level: OptLevel) -> OptLevel {
        if self.has_lines { level } else { codegen_level(level) }
    }
}

/// MLIR's engine generates code at `O2` whatever level it is given, and programs have come to rely on that speed.
pub(super) fn codegen_level(level: OptLevel) -> OptLevel {
    if level == OptLevel::O3 { level } else { OptLevel::O2 }
}
