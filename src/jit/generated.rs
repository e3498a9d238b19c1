//! The way in for a front end of this crate's own, which writes LLVM IR straight into the JIT's context.

#![expect(unsafe_code, reason = "takes a raw module")]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::compile::Recipe;
use super::compile::cache::CacheKey;
use super::dylib::{Compiled, Role};
use super::engine::Engine;
use super::llvm::sys::prelude::{LLVMContextRef, LLVMModuleRef};
use super::source::ir::Ir;
use super::{Error, Jit, Module, Namespace, OptLevel, compile, intake, stack};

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

fn eagerly(engine: &Engine, generator: &impl Generator, role: Role) -> Result<Arc<Compiled>, Error> {
    let recipe = recipe(engine, generator);
    if engine.needs_ir() || engine.isolation.is_some() || engine.baseline(&recipe).is_some() {
        return intake::eagerly(engine, generate(generator)?, recipe, role);
    }
    // A hit saves generating the IR too.
    let key = || CacheKey::new(&recipe, &"generated", &generator.fingerprint());
    let object = engine.cached(generator.name(), key, || compile::compile(generate(generator)?, &recipe))?;
    Compiled::new(generator.name().to_owned(), object, None, role)
}

/// As [`Jit::add`].
pub(crate) fn add(jit: &Jit, generator: &impl Generator) -> Result<Module, Error> {
    Module::alone(&jit.0, eagerly(&jit.0, generator, Role::Alone)?)
}

/// As [`Namespace::add`] or [`Namespace::add_lazy`].
pub(crate) fn add_to(namespace: &Namespace, generator: &impl Generator, is_lazy: bool) -> Result<Module, Error> {
    let engine = namespace.0.engine();
    if is_lazy {
        return Module::add(&namespace.0, intake::lazily(engine, generate(generator)?, recipe(engine, generator))?);
    }
    Module::add(&namespace.0, eagerly(engine, generator, Role::Member)?)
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
