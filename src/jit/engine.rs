//! The steps from a source to linked code, under one set of options.

use std::path::PathBuf;
use std::sync::Arc;

use super::compile::cache::{Cache, CacheKey};
use super::error::Error;
use super::link::Loader;
use super::source::Source;
use super::source::ir::{self, Ir};
use super::source::object::Object;
use super::source::parse::{self, Format};
use super::target::Target;
use super::{compile, outputs};

pub(super) type Transform = dyn Fn(&inkwell::module::Module<'_>) -> Result<(), String> + Send + Sync;

pub(super) struct Engine {
    pub target: Target,
    pub transform: Option<Arc<Transform>>,
    pub cache: Option<Cache>,
    pub dump_folder: Option<PathBuf>,
    pub loader: Loader,
}

impl Engine {
    pub fn compile(&self, source: Source) -> Result<(String, Arc<[u8]>), Error> {
        let Source { name, format, bytes } = source;
        let bytes = bytes.map_err(|message| Error::invalid(&name, message))?;
        let object = match format {
            Some(format) => {
                let key = || CacheKey::new(&self.target, &name, &format, &bytes);
                self.compile_ir(&name, key, || parse::parse(&name, format, &bytes))?
            }
            None => bytes.into(),
        };
        self.accept(&name, &object)?;
        Ok((name, object))
    }

    /// Refuses an object that could never be linked, so that adding it fails and not some later lookup.
    pub fn accept(&self, name: &str, object: &[u8]) -> Result<(), Error> {
        Object::parse(object).map_err(|message| Error::invalid(name, message))?;
        self.dump_folder.as_ref().map_or(Ok(()), |folder| outputs::dump_object(folder, name, object))
    }

    /// `key` stands for what `ir` would return, which is then not needed on a hit.
    pub fn compile_ir<'a>(
        &self,
        name: &str,
        key: impl FnOnce() -> CacheKey,
        ir: impl FnOnce() -> Result<Ir<'a>, Error>,
    ) -> Result<Arc<[u8]>, Error> {
        let Some(transform) = &self.transform else { return self.cached(key, ir) };
        let ir = ir()?;
        let failure = |message: String| Error::Transform { file: name.to_owned(), message };
        transform(&ir.module()).map_err(failure)?;
        ir::verify(&ir.module()).map_err(|message| failure(format!("it left the module broken: {message}")))?;
        // A closure cannot be hashed, but what it made can.
        let transformed = self.cache.as_ref().map(|_| ir::bitcode(&ir.module())).unwrap_or_default();
        self.cached(|| CacheKey::new(&self.target, name, &Format::OwnBitcode, &transformed), || Ok(ir))
    }

    fn cached<'a>(
        &self,
        key: impl FnOnce() -> CacheKey,
        ir: impl FnOnce() -> Result<Ir<'a>, Error>,
    ) -> Result<Arc<[u8]>, Error> {
        let compile = || Ok(compile::compile(ir()?, &self.target)?.into());
        match &self.cache {
            Some(cache) => cache.get_or_compile(key(), compile),
            None => compile(),
        }
    }
}
