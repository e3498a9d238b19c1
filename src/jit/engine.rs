//! The steps from a source to an object, under one set of options.

use std::path::PathBuf;
use std::sync::Arc;

use super::compile::cache::{self, Cache, CacheKey};
use super::compile::isolation::Isolation;
use super::compile::{self, Product, Recipe};
use super::error::{AfterFailure, Error};
use super::hot::Tiering;
use super::link::Loader;
use super::outputs;
use super::source::Source;
use super::source::ir::{self, Ir};
use super::source::object::Object;
use super::source::parse::{self, Bodies, Format};
use super::target::OptLevel;

pub(super) type Transform = dyn Fn(&inkwell::module::Module<'_>) -> Result<(), String> + Send + Sync;
pub(super) type Inspector = dyn Fn(&inkwell::module::Module<'_>) + Send + Sync;
pub(super) type FailureHandler = dyn Fn(&Error) -> AfterFailure + Send + Sync;

pub(super) struct Engine {
    pub recipe: Recipe,
    /// The level of code generation, if the user has chosen one.
    pub codegen: Option<OptLevel>,
    pub tiering: Option<Tiering>,
    pub transform: Option<Arc<Transform>>,
    /// It is shown each module, and needs no function's body.
    pub inspector: Option<Arc<Inspector>>,
    pub cache: Option<Cache>,
    pub isolation: Option<Isolation>,
    pub dump_folder: Option<PathBuf>,
    pub on_lazy_failure: Option<Arc<FailureHandler>>,
    pub loader: Loader,
}

impl Engine {
    /// The JIT's recipe, with what `source` says of its own.
    pub fn recipe_for(&self, source: &Source) -> Recipe {
        let mut recipe = self.recipe.clone();
        if let Some(level) = source.level {
            (recipe.target.level, recipe.target.codegen, recipe.passes) = (level, self.codegen.unwrap_or(level), None);
        }
        recipe.passes = source.passes.clone().or(recipe.passes);
        recipe
    }

    /// The recipe for the baselines of a module that has `recipe`, if it is to have any.
    pub fn baseline(&self, recipe: &Recipe) -> Option<Recipe> {
        self.tiering.and_then(|_| recipe.baseline())
    }

    pub fn compile(&self, source: &Source) -> Result<Arc<[u8]>, Error> {
        self.compile_by(source, &self.recipe_for(source))
    }

    pub fn compile_by(&self, source: &Source, recipe: &Recipe) -> Result<Arc<[u8]>, Error> {
        let (name, bytes) = (&source.name, source.bytes()?);
        match source.format {
            None => self.accept(name, bytes.into()),
            Some(format) if !self.needs_ir() => self.compile_bytes(name, format, bytes, recipe),
            Some(format) => {
                let ir = self.read(name, format, bytes, Bodies::Now)?;
                self.apply_transform(&ir)?;
                self.compile_ir(ir, recipe)
            }
        }
    }

    /// Whether a module must be read even if the cache has its object.
    pub fn needs_ir(&self) -> bool {
        self.transform.is_some() || self.inspector.is_some()
    }

    /// The module in this process, before any transform.
    pub fn read(&self, name: &str, format: Format, bytes: &[u8], bodies: Bodies) -> Result<Ir, Error> {
        match &self.isolation {
            Some(isolation) if matches!(format, Format::Text | Format::Bitcode) => {
                let verified = isolation.run(name, format, bytes, Product::Bitcode)?;
                parse::parse(name, Format::VerifiedBitcode, &verified, Bodies::Now)
            }
            // Only the bodies say which declarations are used. A front end's own module often has many that are not.
            _ if self.transform.is_some() || format != Format::TrustedBitcode => {
                parse::parse(name, format, bytes, Bodies::Now)
            }
            _ => parse::parse(name, format, bytes, bodies),
        }
    }

    pub fn apply_transform(&self, ir: &Ir) -> Result<(), Error> {
        self.inspector.iter().for_each(|inspect| inspect(&ir.module()));
        let Some(transform) = &self.transform else { return Ok(()) };
        let failure = |message: String| Error::Transform { file: ir.name.clone(), message };
        transform(&ir.module()).map_err(failure)?;
        let verdict = super::stack::run(|| ir::verify(&ir.module())).map_err(failure)?;
        verdict.map_err(|message| failure(format!("it left the module broken: {message}")))
    }

    /// Compiles IR that is not to be transformed.
    pub fn compile_bytes(&self, name: &str, format: Format, bytes: &[u8], recipe: &Recipe) -> Result<Arc<[u8]>, Error> {
        let key =
            || CacheKey::new(recipe, &format, if format == Format::Text { cache::without_name(bytes) } else { bytes });
        self.cached(name, key, || self.make(name, format, bytes, Product::Object(recipe.clone())))
    }

    /// Reads IR and makes `product` of it, in a worker if there is one.
    fn make(&self, name: &str, format: Format, bytes: &[u8], product: Product) -> Result<Vec<u8>, Error> {
        match &self.isolation {
            Some(isolation) => isolation.run(name, format, bytes, product),
            None => product.make(parse::parse(name, format, bytes, Bodies::Now)?),
        }
    }

    /// The text of a module that has been transformed and optimised.
    pub fn optimised_text(&self, source: &Source) -> Result<Vec<u8>, Error> {
        let name = &source.name;
        let format = source.format.ok_or_else(|| Error::invalid(name, "it is an object, which has no IR"))?;
        let ir = self.read(name, format, source.bytes()?, Bodies::Now)?;
        self.apply_transform(&ir)?;
        let product = Product::OptimisedText(self.recipe_for(source));
        self.make(name, Format::VerifiedBitcode, &Product::Bitcode.make(ir)?, product)
    }

    /// Compiles a module that has been transformed.
    pub fn compile_ir(&self, ir: Ir, recipe: &Recipe) -> Result<Arc<[u8]>, Error> {
        let name = ir.name.clone();
        if self.cache.is_none() && self.isolation.is_none() {
            return self.accept(&name, compile::compile(ir, recipe)?.into());
        }
        // A closure cannot be hashed or sent to a worker, but what it has made can.
        let bitcode = ir::verified_bitcode(&ir.module()).map_err(|message| Error::invalid(&name, message))?;
        if self.isolation.is_some() {
            return self.compile_bytes(&name, Format::VerifiedBitcode, &bitcode, recipe);
        }
        self.cached(
            &name,
            || CacheKey::new(recipe, &Format::VerifiedBitcode, &bitcode),
            || compile::compile(ir, recipe),
        )
    }

    pub fn cached(
        &self,
        name: &str,
        key: impl FnOnce() -> CacheKey,
        compile: impl FnOnce() -> Result<Vec<u8>, Error>,
    ) -> Result<Arc<[u8]>, Error> {
        let compile = || compile().map(Arc::from);
        let object = match &self.cache {
            Some(cache) => cache.get_or_compile(key(), compile),
            None => compile(),
        };
        self.accept(name, object?)
    }

    /// Refuses an object that could never be linked, so that adding it fails and not some later lookup.
    fn accept(&self, name: &str, object: Arc<[u8]>) -> Result<Arc<[u8]>, Error> {
        Object::parse(&object).map_err(|message| Error::invalid(name, message))?;
        self.dump_folder.iter().try_for_each(|folder| outputs::dump_object(folder, name, &object))?;
        Ok(object)
    }
}
