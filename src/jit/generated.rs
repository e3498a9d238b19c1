//! The way in for a front end of this crate's own, which writes LLVM IR straight into the JIT's context.

#![expect(unsafe_code, reason = "takes a raw module")]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::compile::cache::CacheKey;
use super::engine::Engine;
use super::llvm::sys::prelude::{LLVMContextRef, LLVMModuleRef};
use super::source::ir::Ir;
use super::{Builder, Error, Jit, Module, OptLevel, compile, stack};

/// # Safety
///
/// `generate` gives its module away. That module passes the verifier, and still does after `finish`.
pub(crate) unsafe trait Generator {
    fn name(&self) -> &str;

    /// Bytes that differ whenever the IR would.
    fn fingerprint(&self) -> Vec<u8>;

    fn generate(&self, context: LLVMContextRef) -> Result<LLVMModuleRef, Error>;

    /// Adds to the module once it has its data layout.
    fn finish(&self, module: &inkwell::module::Module<'_>) -> Result<(), Error>;

    /// How hard code generation should try when the IR passes are at `level`.
    fn codegen(&self, level: OptLevel) -> OptLevel;
}

fn object(engine: &Engine, generator: &impl Generator) -> Result<Arc<[u8]>, Error> {
    let (name, mut recipe) = (generator.name(), engine.recipe.clone());
    recipe.target.codegen = generator.codegen(recipe.target.level);
    let generate = || {
        // SAFETY: a `Generator` gives its module away, and that module passes the verifier.
        let ir = stack::run(|| unsafe { Ir::generate(name, |context| generator.generate(context)) });
        let ir = ir.map_err(|message| Error::compile(name, message))??;
        generator.finish(&ir.module())?;
        Ok(ir)
    };
    if engine.transform.is_some() || engine.isolation.is_some() {
        return engine.compile_ir(generate()?, &recipe);
    }
    // A hit saves generating the IR too.
    let key = || CacheKey::new(&recipe, &"generated", &generator.fingerprint());
    engine.cached(name, key, || compile::compile(generate()?, &recipe))
}

/// A JIT of its own for one generated module.
pub(crate) fn compile(options: Builder, generator: &impl Generator) -> Result<(Jit, Module), Error> {
    let jit = options.build()?;
    let module = Module::alone(Arc::clone(&jit.0), generator.name().to_owned(), object(&jit.0, generator)?);
    Ok((jit, module))
}

/// Where a module of this JIT would find `name`, if it does not define that itself.
pub(crate) fn host_symbol(jit: &Jit, name: &str) -> Option<NonNull<c_void>> {
    let host = Arc::clone(&jit.0.loader.host.lock());
    NonNull::new(ptr::with_exposed_provenance_mut(host.find(name)? as usize))
}
