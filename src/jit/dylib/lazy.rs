//! Compiles the functions of a module that has been split: each at its first call, and again once it is hot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::jit::compile::split::Split;
use crate::jit::compile::whole::{Excerpt, Order, Whole};
use crate::jit::compile::{self, Recipe};
use crate::jit::engine::Engine;
use crate::jit::error::Error;
use crate::jit::hot::{ENTRY, Shape};
use crate::jit::source::ir::Ir;
use crate::jit::source::parse::Format;

/// An object that defines one version of a part.
pub struct PartObject {
    pub bytes: Arc<[u8]>,
    pub symbol: String,
    /// The parts that it may hold copies of.
    pub inlined: Vec<usize>,
    /// It has one if it is a baseline.
    pub shape: Option<Shape>,
}

pub struct LazyFunctions {
    pub split: Split,
    recipe: Recipe,
    /// It has one if the module is tiered.
    baseline: Option<Recipe>,
    /// One for each part. Other callers of that function wait on it, and callers of other functions do not.
    first_versions: Vec<Mutex<Option<Arc<PartObject>>>>,
    takes_addresses: AtomicBool,
}

impl LazyFunctions {
    fn new(engine: &Engine, split: Split, recipe: Recipe) -> Self {
        let (baseline, first_versions) =
            (engine.baseline(&recipe), split.parts.iter().map(|_| Mutex::default()).collect());
        Self { split, recipe, baseline, first_versions, takes_addresses: false.into() }
    }

    /// Compiles all of a module but its parts.
    pub fn compile_rest(engine: &Engine, ir: Ir, recipe: Recipe) -> Result<(Arc<[u8]>, Self), Error> {
        let name = ir.name.clone();
        let (split, rest) = Split::lazy(compile::inline_always(ir, &recipe)?)?;
        let lazy = Self::new(engine, split, recipe);
        let recipe = lazy.baseline.as_ref().filter(|_| !lazy.split.has_other_code).unwrap_or(&lazy.recipe);
        Ok((lazy.compile(engine, &name, &rest, recipe)?, lazy))
    }

    /// Compiles all of a module, as baselines if the JIT is tiered and the module allows that.
    pub fn compile_all(engine: &Engine, ir: Ir, recipe: Recipe) -> Result<(Arc<[u8]>, Option<Self>), Error> {
        let Some(baseline) = engine.baseline(&recipe) else { return Ok((engine.compile_ir(ir, &recipe)?, None)) };
        Ok(match Split::into_baselines(compile::inline_always(ir, &recipe)?)? {
            (ir, Some(split)) => (engine.compile_ir(ir, &baseline)?, Some(Self::new(engine, split, recipe))),
            (ir, None) => (engine.compile_ir(ir, &recipe)?, None),
        })
    }

    fn compile(&self, engine: &Engine, name: &str, excerpt: &Excerpt, recipe: &Recipe) -> Result<Arc<[u8]>, Error> {
        self.takes_addresses.fetch_or(excerpt.takes_address, Ordering::Relaxed);
        engine.compile_bytes(name, Format::VerifiedBitcode, &excerpt.bitcode, recipe)
    }

    /// Whether any code that has been compiled of it could hand a function to another thread.
    pub fn takes_addresses(&self) -> bool {
        self.takes_addresses.load(Ordering::Relaxed)
    }

    pub fn is_tiered(&self) -> bool {
        self.baseline.is_some()
    }

    /// Compiles what a part's first call runs, unless that has been done. `name` is what errors call it.
    pub fn first_version(
        &self,
        engine: &Engine,
        name: &str,
        part: usize,
        may_be_baseline: bool,
    ) -> Result<Arc<PartObject>, Error> {
        let mut first = self.first_versions[part].lock();
        if let Some(done) = first.as_ref().filter(|done| may_be_baseline || done.shape.is_none()) {
            return Ok(Arc::clone(done));
        }
        Ok(Arc::clone(first.insert(self.compile_first(engine, name, part, may_be_baseline, false)?)))
    }

    /// Compiles a part's first version before it is called, unless another thread is at that. A failure is not kept.
    pub fn compile_ahead(&self, engine: &Engine, name: &str, part: usize) {
        if let Some(mut first) = self.first_versions[part].try_lock().filter(|first| first.is_none()) {
            *first = self.compile_first(engine, name, part, true, true).ok();
        }
    }

    fn compile_first(
        &self,
        engine: &Engine,
        name: &str,
        part: usize,
        may_be_baseline: bool,
        is_optional: bool,
    ) -> Result<Arc<PartObject>, Error> {
        let copy = |whole: &mut Whole| match self.baseline.as_ref().filter(|_| may_be_baseline) {
            Some(recipe) if let Some((excerpt, shape)) = whole.baseline(part)? => Ok((excerpt, Some(shape), recipe)),
            _ => Ok((whole.plain(part)?, None, &self.recipe)),
        };
        let (excerpt, shape, recipe) = self.split.with_whole(name, copy)?;
        let bytes = self.compile(engine, name, &excerpt, &Recipe { is_optional, ..recipe.clone() })?;
        Ok(Arc::new(PartObject { bytes, symbol: self.split.parts[part].name.clone(), inlined: Vec::new(), shape }))
    }

    /// Compiles a part for a site that has become hot.
    ///
    /// # Safety
    ///
    /// The part's baseline must have that site.
    #[expect(unsafe_code, reason = "LLVM trusts the site")]
    pub unsafe fn optimised(&self, engine: &Engine, name: &str, order: &Order) -> Result<PartObject, Error> {
        let (function, site) = (&self.split.parts[order.part].name, order.site);
        let symbol = if site == ENTRY { function.clone() } else { format!("{function}.loop{site}") };
        // SAFETY: the caller vouches for the site.
        let copy = |whole: &mut Whole| unsafe { whole.optimisable(order, &symbol) };
        let (excerpt, inlined) = self.split.with_whole(name, copy)?;
        let bytes =
            self.compile(engine, name, &excerpt, &Recipe { is_optional: true, threads: 1, ..self.recipe.clone() })?;
        Ok(PartObject { bytes, symbol, inlined, shape: None })
    }
}
