//! The way in for a front end of this crate's own, which writes LLVM IR straight into the JIT's context.

#![expect(unsafe_code, reason = "takes a raw module")]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::compile::Recipe;
use super::compile::cache::CacheKey;
use super::engine::Engine;
use super::llvm::sys::prelude::{LLVMContextRef, LLVMModuleRef};
use super::source::ir::Ir;
use super::{Error, Jit, Module, Namespace, OptLevel, compile, stack};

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

fn recipe(engine: &Engine, generator: &impl Generator) -> Recipe {
    let mut recipe = engine.recipe.clone();
    recipe.target.codegen = engine.codegen.unwrap_or_else(|| generator.codegen(recipe.target.level));
    recipe
}

fn generate(generator: &impl Generator) -> Result<Ir, Error> {
    // SAFETY: a `Generator` gives its module away, and that module passes the verifier.
    let ir = stack::run(|| unsafe { Ir::generate(generator.name(), |context| generator.generate(context)) });
    let ir = ir.map_err(|message| Error::compile(generator.name(), message))??;
    generator.finish(&ir.module())?;
    Ok(ir)
}

fn object(engine: &Engine, generator: &impl Generator) -> Result<Arc<[u8]>, Error> {
    let recipe = recipe(engine, generator);
    if engine.transform.is_some() || engine.isolation.is_some() {
        return engine.compile_ir(generate(generator)?, &recipe);
    }
    // A hit saves generating the IR too.
    let key = || CacheKey::new(&recipe, &"generated", &generator.fingerprint());
    engine.cached(generator.name(), key, || compile::compile(generate(generator)?, &recipe))
}

/// As [`Jit::add`].
pub(crate) fn add(jit: &Jit, generator: &impl Generator) -> Result<Module, Error> {
    Module::alone(&jit.0, generator.name().to_owned(), object(&jit.0, generator)?)
}

/// As [`Namespace::add`] or [`Namespace::add_lazy`].
pub(crate) fn add_to(namespace: &Namespace, generator: &impl Generator, is_lazy: bool) -> Result<Module, Error> {
    let engine = namespace.0.engine();
    if is_lazy {
        return namespace.add_lazy_ir(generate(generator)?, recipe(engine, generator));
    }
    namespace.add_object(generator.name().to_owned(), object(engine, generator)?)
}

/// As [`Module::address`], for a variable that holds no pointer.
pub(crate) fn plain_data(module: &Module, name: &str) -> Result<NonNull<c_void>, Error> {
    module.look_up(name)?.address_of_plain_data()
}

pub(crate) fn jit_of(namespace: &Namespace) -> Jit {
    Jit(Arc::clone(namespace.0.engine()))
}

/// Gives a namespace a runtime whose threads may be in its code until the runtime has been dropped.
pub(crate) fn keep_runtime(namespace: &Namespace, runtime: impl Send + Sync + 'static) {
    namespace.0.keep_runtime(Arc::new(runtime));
}

/// Where a module of this JIT would find `name`, if it does not define that itself.
pub(crate) fn host_symbol(jit: &Jit, name: &str) -> Option<NonNull<c_void>> {
    NonNull::new(ptr::with_exposed_provenance_mut(jit.0.loader.host().find(name)? as usize))
}
