//! A lowered module that another copy of MLIR has printed. It is parsed only if the cache lacks its object.

#![expect(unsafe_code, reason = "implements an unsafe trait")]

use super::module::Module;
use super::{translate, wrappers};
use crate::jit::generated::Generator;
use crate::jit::llvm::sys::prelude::{LLVMContextRef, LLVMModuleRef};
use crate::jit::{Error, OptLevel, inkwell};

pub(super) struct Text<'a> {
    pub name: &'a str,
    pub text: &'a [u8],
}

// SAFETY: its module is a `Translation`'s, which it finishes in the same way.
unsafe impl Generator for Text<'_> {
    fn name(&self) -> &str {
        self.name
    }

    fn fingerprint(&self) -> Vec<u8> {
        self.text.to_vec()
    }

    fn generate(&self, context: LLVMContextRef) -> Result<LLVMModuleRef, Error> {
        Module::parse_foreign(self.name.to_owned(), self.text)?.translation().generate(context)
    }

    fn finish(&self, module: &inkwell::module::Module<'_>) -> Result<(), Error> {
        wrappers::add(module, true).map_err(|message| Error::invalid(self.name, message))
    }

    fn codegen(&self, level: OptLevel) -> OptLevel {
        translate::codegen_level(level)
    }
}
