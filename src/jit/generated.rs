//! The way in for a front end of this crate's own, which writes LLVM IR straight into the JIT's context.

#![expect(unsafe_code, reason = "takes a raw module")]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::compile::cache::CacheKey;
use super::llvm::sys::prelude::{LLVMContextRef, LLVMModuleRef};
use super::source::ir::Ir;
use super::{Builder, Error, Jit, Module, OptLevel};

/// # Safety
///
/// `generate` gives its module away. That module passes the verifier, and still does after `finish`.
pub(crate) unsafe trait Generator {
    fn name(&self) -> &str;

    /// Bytes that differ whenever the IR would.
    fn fingerprint(&self) -> Vec<u8>;

    fn generate(&self, context: LLVMContextRef) -> Result<LLVMModuleRef, Error>;

    /// Adds to the module once it has its data layout.
    fn finish(&self, module: &inkwell::module::Module<'_>);

    /// How hard code generation should try when the IR passes are at `level`.
    fn codegen(&self, level: OptLevel) -> OptLevel;
}

/// A JIT of its own for one generated module.
pub(crate) fn compile(options: Builder, generator: &impl Generator) -> Result<(Jit, Module), Error> {
    let (mut engine, name) = (options.engine()?, generator.name());
    engine.target.codegen = generator.codegen(engine.target.level);
    let key = || CacheKey::new(&engine.target, name, &"generated", &generator.fingerprint());
    let object = engine.compile_ir(name, key, || {
        // SAFETY: a `Generator` gives its module away, and that module passes the verifier.
        let ir = unsafe { Ir::generate(name, |context| generator.generate(context))? };
        generator.finish(&ir.module());
        Ok(ir)
    })?;
    engine.accept(name, &object)?;
    let engine = Arc::new(engine);
    Ok((Jit(Arc::clone(&engine)), Module::new(engine, name.to_owned(), object)))
}

/// Where a module of this JIT would find `name`, if it does not define that itself.
pub(crate) fn host_symbol(jit: &Jit, name: &str) -> Option<NonNull<c_void>> {
    let host = Arc::clone(&jit.0.loader.host.lock());
    NonNull::new(ptr::with_exposed_provenance_mut(host.find(name)? as usize))
}
