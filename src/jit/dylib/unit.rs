//! The things that a namespace holds: modules, and the stubs of functions that can be redefined.

use std::collections::HashMap;
use std::sync::Arc;

use super::graph::Id;
use super::lazy::LazyFunctions;
use super::symbols::Definition;
use crate::jit::error::Error;
use crate::jit::link::stub::Stub;
use crate::jit::link::{Loaded, Symbol};
use crate::jit::source::object::{Object, PERSONALITY_POINTER, Strength};

/// A module as it comes from the compiler.
pub struct Compiled {
    pub name: String,
    /// Of a lazy module, the part that is compiled at once.
    pub object: Arc<[u8]>,
    pub lazy: Option<LazyFunctions>,
    /// What it offers to the namespace.
    pub definitions: Vec<Definition>,
    /// Whether its strong functions are versions behind stubs.
    pub is_version: bool,
}

impl Compiled {
    pub fn new(name: String, object: Arc<[u8]>, lazy: Option<LazyFunctions>, is_version: bool) -> Result<Self, Error> {
        let mut module = Self { name, object, lazy, definitions: Vec::new(), is_version };
        let exports = module
            .parse()?
            .exports()
            .map(|it| Definition {
                name: it.name.to_owned(),
                strength: it.strength,
                is_code: it.is_code,
                is_hidden: it.is_hidden,
            })
            .collect::<Vec<_>>();
        let split = module.lazy.as_ref().map(|lazy| &lazy.split);
        let parts = split.into_iter().flat_map(|split| &split.parts).map(|part| Definition {
            name: part.name.clone(),
            strength: if part.is_weak { Strength::Weak } else { Strength::Strong },
            is_code: true,
            is_hidden: part.is_hidden,
        });
        let is_private =
            |name: &str| name.starts_with(PERSONALITY_POINTER) || split.is_some_and(|it| it.private.contains(name));
        module.definitions = exports.into_iter().chain(parts).filter(|it| !is_private(&it.name)).collect();
        Ok(module)
    }

    pub fn parse(&self) -> Result<Object<'_>, Error> {
        Object::parse_again(&self.object).map_err(|message| Error::invalid(&self.name, message))
    }

    /// Whether a definition of this module's is reached through a stub, which has its name in the namespace.
    pub fn is_behind_stub(&self, definition: &Definition) -> bool {
        self.is_version && definition.is_code && definition.strength == Strength::Strong
    }

    /// What its lazy functions will use, and whether each use is weak.
    pub fn lazy_needs(&self) -> impl Iterator<Item = (&str, bool)> {
        self.lazy.iter().flat_map(|lazy| &lazy.split.needs).map(|(name, is_weak)| (name.as_str(), *is_weak))
    }
}

/// A module that is in memory.
pub struct Linked {
    /// It is shared only while its constructors or destructors run, outside the namespace's lock.
    pub loaded: Arc<Loaded>,
    /// What its code takes each of its definitions for.
    pub exports: HashMap<String, Symbol>,
    /// Of a lazy module: the other names that were settled when it was linked, and its functions' stubs and code.
    pub scope: HashMap<String, u64>,
    pub stubs: Vec<Stub>,
    pub parts: Vec<Loaded>,
}

impl Linked {
    /// Its own object, and those of the lazy functions that have been called.
    pub fn objects(&self) -> impl Iterator<Item = &Loaded> {
        self.parts.iter().chain([&*self.loaded])
    }
}

pub enum Body {
    Module { compiled: Arc<Compiled>, linked: Option<Linked> },
    Stub { name: String, stub: Arc<Stub>, version: Id },
}

/// `H` is a hold on a unit of another namespace.
pub struct Unit<H> {
    pub body: Body,
    /// They are dropped after the code that uses them.
    pub imports: Vec<H>,
    /// Whether the namespace itself has a hold on it.
    pub is_member: bool,
    /// Whether its constructors have run, and those of all that it uses.
    pub is_ready: bool,
    pub is_finalized: bool,
}

impl<H> Unit<H> {
    pub fn new(body: Body) -> Self {
        Self { body, imports: Vec::new(), is_member: true, is_ready: false, is_finalized: false }
    }

    pub fn compiled(&self) -> Option<&Arc<Compiled>> {
        match &self.body {
            Body::Module { compiled, .. } => Some(compiled),
            Body::Stub { .. } => None,
        }
    }

    pub fn linked(&self) -> Option<&Linked> {
        match &self.body {
            Body::Module { linked, .. } => linked.as_ref(),
            Body::Stub { .. } => None,
        }
    }

    /// The module, if it has yet to be linked.
    pub fn unlinked(&self) -> Option<&Arc<Compiled>> {
        self.compiled().filter(|_| self.linked().is_none())
    }

    /// The names under which the namespace's table may have it.
    pub fn names(&self) -> Vec<&str> {
        match &self.body {
            Body::Module { compiled, .. } => compiled.definitions.iter().map(|it| it.name.as_str()).collect(),
            Body::Stub { name, .. } => vec![name],
        }
    }
}
