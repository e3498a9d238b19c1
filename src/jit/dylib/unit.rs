//! The things that a namespace holds: modules, and the stubs of functions that can be redefined.

use std::sync::Arc;

use super::graph::Id;
use super::lazy::LazyFunctions;
use super::parts::LazyCode;
use super::symbols::Definition;
use crate::jit::compile::split::Part;
use crate::jit::error::Error;
use crate::jit::link::stub::Stub;
use crate::jit::link::{Loaded, Symbol};
use crate::jit::source::object::{Object, PERSONALITY_POINTER, Strength};

/// How a module's definitions take part in its namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is the only module there, so the namespace needs no table of names.
    Alone,
    Member,
    /// Its functions are versions behind stubs. In one that came as an object, they may hold copies of each other.
    Version {
        is_precompiled: bool,
        /// A version that was begun later has a higher one.
        serial: u64,
    },
}

/// A module as it comes from the compiler.
pub struct Compiled {
    pub name: String,
    /// Of a lazy module, what is compiled at once.
    pub object: Arc<[u8]>,
    pub lazy: Option<Box<LazyFunctions>>,
    /// What it offers to the namespace, in the order of the names.
    pub definitions: Box<[Definition]>,
    pub role: Role,
}

impl Compiled {
    pub fn new(name: String, object: Arc<[u8]>, lazy: Option<LazyFunctions>, role: Role) -> Result<Arc<Self>, Error> {
        let parsed = Object::parse_again(&object).map_err(|message| Error::invalid(&name, message))?;
        let exports = parsed.exports().map(|it| Definition {
            name: it.name.into(),
            strength: it.strength,
            is_code: it.is_code,
            is_hidden: it.is_hidden,
        });
        let split = lazy.as_ref().map(|lazy| &lazy.split);
        let parts = split.into_iter().flat_map(|split| &split.parts).map(|part| Definition {
            name: part.name.as_str().into(),
            strength: if part.is_weak { Strength::Weak } else { Strength::Strong },
            is_code: true,
            is_hidden: part.is_hidden,
        });
        let is_private =
            |name: &str| name.starts_with(PERSONALITY_POINTER) || split.is_some_and(|it| it.private.contains(name));
        let mut definitions: Vec<_> = parts.chain(exports).filter(|it| !is_private(&it.name)).collect();
        definitions.sort_by(|one, other| one.name.cmp(&other.name));
        // The object may have a part's baseline.
        definitions.dedup_by(|one, other| one.name == other.name);
        Ok(Arc::new(Self { name, object, lazy: lazy.map(Box::new), definitions: definitions.into(), role }))
    }

    /// Where `name` is among the definitions.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.definitions.binary_search_by(|it| (*it.name).cmp(name)).ok()
    }

    pub fn parse(&self) -> Result<Object<'_>, Error> {
        Object::parse_again(&self.object).map_err(|message| Error::invalid(&self.name, message))
    }

    /// Whether it defines variables that are its own, and not weak copies.
    pub fn has_variables(&self) -> bool {
        self.definitions.iter().any(|it| !it.is_code && it.strength != Strength::Weak)
    }

    /// Whether it has constructors or destructors.
    pub fn has_constructors(&self) -> bool {
        self.parse().is_ok_and(|object| object.tables().next().is_some())
    }

    /// Whether a definition of this module's leaves its name in the namespace to a stub, or to a rival that wins.
    pub fn is_behind_stub(&self, definition: &Definition) -> bool {
        matches!(self.role, Role::Version { .. }) && definition.is_code
    }

    /// The functions that are reached through stubs of its own.
    pub fn parts(&self) -> &[Part] {
        self.lazy.as_ref().map_or(&[], |lazy| &lazy.split.parts)
    }

    pub fn part(&self, name: &str) -> Option<usize> {
        self.parts().iter().position(|part| part.name == name)
    }

    /// What errors and profiles call a part.
    pub fn part_name(&self, part: usize) -> String {
        format!("`{}` in {}", self.parts()[part].name, self.name)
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
    /// The address that each of its definitions has resolved to, in their order.
    pub exports: Box<[Symbol]>,
    pub lazy: Option<Box<LazyCode>>,
}

pub enum Body {
    Module { compiled: Arc<Compiled>, linked: Option<Linked> },
    Stub { name: Arc<str>, stub: Arc<Stub>, version: Id },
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
    /// Whether another unit has ever been linked to it, and so may have given its functions' addresses away.
    pub is_shared: bool,
}

impl<H> Unit<H> {
    pub fn new(body: Body) -> Self {
        Self { body, imports: Vec::new(), is_member: true, is_ready: false, is_finalized: false, is_shared: false }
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

    /// The version that a stub leads to.
    pub fn version(&self) -> Option<Id> {
        match self.body {
            Body::Stub { version, .. } => Some(version),
            Body::Module { .. } => None,
        }
    }

    /// The address that one of a linked module's definitions has resolved to.
    pub fn export(&self, name: &str) -> Option<Symbol> {
        Some(self.linked()?.exports[self.compiled()?.position(name)?])
    }

    /// A linked module's own object, and those of the lazy functions that have been called.
    pub fn objects(&self) -> impl Iterator<Item = (&[u8], &Loaded)> {
        let own = self.compiled().zip(self.linked()).map(|(module, linked)| (&*module.object, &*linked.loaded));
        let parts = self.linked().into_iter().flat_map(|linked| &linked.lazy).flat_map(|lazy| lazy.swaps.code());
        own.into_iter().chain(parts.map(|code| (&*code.object, &code.loaded)))
    }

    pub fn lazy_code(&mut self) -> Option<&mut LazyCode> {
        match &mut self.body {
            Body::Module { linked, .. } => linked.as_mut()?.lazy.as_deref_mut(),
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
            Body::Module { compiled, .. } => compiled.definitions.iter().map(|it| &*it.name).collect(),
            Body::Stub { name, .. } => vec![name],
        }
    }
}
