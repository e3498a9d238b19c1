//! An object that is in memory and known to debuggers.

pub mod host;
mod orc;
pub mod reserved;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use self::host::Host;
use self::orc::{Dylib, Link};
use self::reserved::Reservation;
use super::error::Error;
use super::run::lifetime::{self, Lifetime};
use super::run::tls;
use super::source::object::Object;
use crate::{Registration, Registry};

/// The symbol of the module's stub.
const STUB: &str = "jitsan.stub";

#[derive(Clone, Copy)]
pub(super) struct Symbol {
    pub address: u64,
    pub is_code: bool,
}

pub(super) struct Linked {
    // Fields drop in this order, and it matters: the destructors run while debuggers can still name them, debuggers
    // forget the code before it is freed, its addresses are reserved after that, and the modules that it calls go last.
    pub lifetime: Lifetime,
    _thread_locals: tls::ModuleVariables,
    pub registration: Registration,
    _code: Dylib,
    pub reservation: OnceLock<Reservation>,
    imports: Imports,

    name: String,
    pub exports: HashMap<String, Symbol>,
    /// Where each section is, or 0.
    pub addresses: Vec<u64>,
}

struct Imports(Vec<Arc<Linked>>);

impl Drop for Imports {
    /// Without recursion: in a REPL, each line's module imports the one before.
    fn drop(&mut self) {
        while let Some(import) = self.0.pop() {
            if let Some(mut last) = Arc::into_inner(import) {
                self.0.append(&mut last.imports.0);
            }
        }
    }
}

impl Linked {
    pub fn new(
        name: &str,
        object: &Object<'_>,
        imports: &[Arc<Self>],
        host: &Host,
        registry: &Registry,
    ) -> Result<Arc<Self>, Error> {
        let section_symbol = |index: usize| format!("jitsan.{index}");
        let exports = object.exports().map(|export| export.name.to_owned());
        let wanted: Vec<_> =
            exports.chain(object.loaded_sections().map(section_symbol)).chain([STUB.to_owned()]).collect();
        let resolved = resolve(name, object, imports, host)?;
        let link =
            Link { name, object: &object.for_linker(), stub: &lifetime::stub(), imports: &resolved, wanted: &wanted };
        let (code, found) = link.run().map_err(|message| Error::link(name, explain(message)))?;

        let address = |symbol: &str| found.get(symbol).copied().unwrap_or(0);
        let addresses: Vec<u64> = (0..object.section_count()).map(|index| address(&section_symbol(index))).collect();
        let exports =
            object.exports().map(|it| (it.name.to_owned(), Symbol { address: address(it.name), is_code: it.is_code }));
        let registration =
            registry.register(object.for_debuggers(&addresses)).map_err(|full| Error::link(name, full))?;
        #[expect(unsafe_code, reason = "reads the linked tables")]
        // SAFETY: the link has succeeded, so every loaded section was found.
        let lifetime = unsafe { Lifetime::new(address(STUB), object.tables().collect(), &addresses) };

        let linked = Arc::new(Self {
            lifetime,
            _thread_locals: tls::ModuleVariables(object.data(&addresses).collect()),
            registration,
            _code: code,
            reservation: OnceLock::new(),
            imports: Imports(imports.to_vec()),
            name: name.to_owned(),
            exports: exports.collect(),
            addresses,
        });
        linked.lifetime.set_owner(Arc::downgrade(&linked) as _);
        Ok(linked)
    }

    /// Runs the constructors of the imported modules and then this one's, each once.
    ///
    /// # Safety
    ///
    /// As for [`Lifetime::initialize`], for all of them.
    #[expect(unsafe_code, reason = "runs JIT code")]
    pub unsafe fn initialize(&self) {
        if self.lifetime.is_initialized() {
            return;
        }
        let mut path = vec![(self, self.imports.0.iter())];
        while let Some((module, imports)) = path.last_mut() {
            if let Some(import) = imports.find(|import| !import.lifetime.is_initialized()) {
                path.push((import, import.imports.0.iter()));
            } else {
                // SAFETY: the caller guarantees that the constructors of this module and of its imports are safe to
                // run.
                unsafe { module.lifetime.initialize() };
                path.pop();
            }
        }
    }
}

/// Finds every import before the linker is involved, so that one error can name all that are missing.
fn resolve<'a>(
    name: &str,
    object: &Object<'a>,
    modules: &[Arc<Linked>],
    host: &Host,
) -> Result<Vec<(&'a str, u64)>, Error> {
    let (mut resolved, mut missing) = (Vec::new(), Vec::new());
    for import in object.imports().filter(|import| !lifetime::SELF_DEFINED.contains(&import.name)) {
        let in_modules = || modules.iter().find_map(|module| module.exports.get(import.name)).map(|it| it.address);
        match lifetime::replacement(import.name)
            .or_else(in_modules)
            .or_else(|| host.find(import.name))
            .or_else(|| tls::bridge(import.name))
        {
            Some(address) => resolved.push((import.name, address)),
            None if import.weak => {}
            None => missing.push(import.name.to_owned()),
        }
    }
    if missing.is_empty() {
        return Ok(resolved);
    }
    missing.sort();
    let searched = modules.iter().map(|module| module.name.clone()).chain(host.places()).collect();
    Err(Error::Unresolved { file: name.to_owned(), missing, searched })
}

fn explain(message: String) -> String {
    if message.contains("out of range") { format!("{message}; an object must be compiled with -fPIC") } else { message }
}
