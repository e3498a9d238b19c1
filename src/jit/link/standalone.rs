//! A module that is in no namespace, with the modules that it imports.

use std::collections::HashMap;
use std::sync::Arc;

use super::loaded::{Loaded, Loader, Placed, Symbol};
use crate::jit::error::Error;
use crate::jit::run::lifetime;
use crate::jit::source::object::Object;

pub struct Linked {
    // The modules that it calls are dropped after it.
    pub loaded: Loaded,
    imports: Imports,

    name: String,
    pub exports: HashMap<String, Symbol>,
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
    pub fn new(name: &str, object: &[u8], imports: &[Arc<Self>], loader: &Loader) -> Result<Arc<Self>, Error> {
        let object = Object::parse_again(object).map_err(|message| Error::invalid(name, message))?;
        let placed = Placed::new(name, &object, Vec::new(), lifetime::needs_handle(&object))?;
        let exports = object.exports().map(|export| (export.name.to_owned(), placed.symbol(&export))).collect();
        let find = |name: &str| Ok(imports.iter().find_map(|module| module.exports.get(name)).map(|it| it.address));
        let loaded = placed.load(loader, find, imports.iter().map(|module| module.name.clone()))?;

        let linked = Arc::new(Self { loaded, imports: Imports(imports.to_vec()), name: name.to_owned(), exports });
        let owner = Arc::downgrade(&linked);
        linked.loaded.lifetime.set_owner(move || Some(owner.upgrade()?));
        Ok(linked)
    }

    /// Runs the constructors of the imported modules and then this one's, each once.
    ///
    /// # Safety
    ///
    /// As for [`lifetime::initialize`], for all of them.
    #[expect(unsafe_code, reason = "runs JIT code")]
    pub unsafe fn initialize(&self) {
        if self.loaded.lifetime.is_initialized() {
            return;
        }
        let mut path = vec![(self, self.imports.0.iter())];
        while let Some((module, imports)) = path.last_mut() {
            if let Some(import) = imports.find(|import| !import.loaded.lifetime.is_initialized()) {
                path.push((import, import.imports.0.iter()));
            } else {
                // SAFETY: the caller guarantees that the constructors of this module and of its imports are safe to
                // run.
                unsafe { lifetime::initialize(&[&module.loaded.lifetime]) };
                path.pop();
            }
        }
    }
}
