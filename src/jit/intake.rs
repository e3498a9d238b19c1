//! The ways from a source or a module to what a namespace holds.

use std::sync::Arc;

use super::compile::Recipe;
use super::dylib::{Compiled, LazyFunctions, Role};
use super::engine::Engine;
use super::error::Error;
use super::source::Source;
use super::source::ir::{self, Ir};
use super::source::parse::{self, Bodies};
use super::stack;

pub fn source(engine: &Engine, source: Source, role: Role) -> Result<Arc<Compiled>, Error> {
    let recipe = engine.recipe_for(&source);
    match source.format.filter(|_| engine.baseline(&recipe).is_some()) {
        Some(format) => eagerly(engine, engine.read(&source.name, format, source.bytes()?, Bodies::Now)?, recipe, role),
        None => Compiled::new(source.name.clone(), engine.compile_by(&source, &recipe)?, None, role),
    }
}

/// Compiles a module in its own context.
pub fn owned(engine: &Engine, module: inkwell::module::Module<'_>, role: Role) -> Result<Arc<Compiled>, Error> {
    let compile = |ir: Ir| {
        let verdict = stack::run(|| ir::verify(&ir.module())).flatten();
        verdict.map_err(|message| Error::invalid(&ir.name, message))?;
        parse::adapt(&ir)?;
        eagerly(engine, ir, engine.recipe.clone(), role)
    };
    #[expect(unsafe_code, reason = "borrows the caller's context")]
    // SAFETY: a module that is compiled eagerly is kept only as its object, and as bitcode.
    unsafe {
        Ir::lend(module, compile)
    }
}

pub fn eagerly(engine: &Engine, ir: Ir, recipe: Recipe, role: Role) -> Result<Arc<Compiled>, Error> {
    engine.apply_transform(&ir)?;
    let name = ir.name.clone();
    let (object, lazy) = LazyFunctions::compile_all(engine, ir, recipe)?;
    Compiled::new(name, object, lazy, role)
}

pub fn lazily(engine: &Engine, ir: Ir, recipe: Recipe) -> Result<Arc<Compiled>, Error> {
    engine.apply_transform(&ir)?;
    let name = ir.name.clone();
    let (object, lazy) = LazyFunctions::compile_rest(engine, ir, recipe)?;
    Compiled::new(name, object, Some(lazy), Role::Member)
}
