//! The steps from a source to linked code, under one set of options.

use std::sync::Arc;

use parking_lot::Mutex;

use super::elf::Object;
use super::error::Error;
use super::host::Host;
use super::ir::{self, Ir};
use super::linked::Linked;
use super::source::{Format, Source};
use super::target::{Machine, Target};
use crate::Registry;

pub(super) type Transform = dyn Fn(&inkwell::module::Module<'_>) -> Result<(), String> + Send + Sync;

pub(super) struct Engine {
    pub target: Target,
    pub transform: Option<Arc<Transform>>,
    pub registry: Registry,
    /// A link works from a snapshot, so that no lock of ours is held while it calls the dynamic linker.
    pub host: Mutex<Arc<Host>>,
}

impl Engine {
    pub fn compile(&self, source: Source) -> Result<(String, Arc<[u8]>), Error> {
        let Source { name, format, bytes } = source;
        let bytes = bytes.map_err(|message| Error::invalid(&name, message))?;
        let object = if format == Format::Object { bytes.into() } else { self.compile_ir(&name, format, &bytes)? };
        Object::parse(&object).map_err(|message| Error::invalid(&name, message))?;
        Ok((name, object))
    }

    fn compile_ir(&self, name: &str, format: Format, bytes: &[u8]) -> Result<Arc<[u8]>, Error> {
        let machine = Machine::take(&self.target)?;
        let ir = Ir::parse(name, format, bytes, &machine)?;
        if let Some(transform) = &self.transform {
            let failure = |message: String| Error::Transform { file: name.to_owned(), message };
            transform(&ir.module()).map_err(failure)?;
            ir::verify(&ir.module()).map_err(|message| failure(format!("it left the module broken: {message}")))?;
        }
        Ok(ir.compile(machine, &self.target)?.into())
    }

    pub fn link(&self, name: &str, object: &Object<'_>, imports: &[Arc<Linked>]) -> Result<Arc<Linked>, Error> {
        let host = Arc::clone(&self.host.lock());
        Linked::new(name, object, imports, &host, &self.registry)
    }
}
