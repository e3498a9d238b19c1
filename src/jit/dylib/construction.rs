//! Finds the constructors that must run before some code does, in its namespace and in those that it imports.

#![expect(unsafe_code, reason = "runs JIT code")]

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::vec;

use super::graph::Id;
use super::handles::{Dylib, Hold, Owner, lifetimes, loaded};
use super::unit::Compiled;
use crate::jit::error::Error;
use crate::jit::link::Loaded;
use crate::jit::run::lifetime;

/// The units of one namespace whose constructors run together, once those of their imports have.
pub(super) struct Batch {
    dylib: Arc<Dylib>,
    units: BTreeSet<Id>,
    modules: Vec<Arc<Loaded>>,
    imports: vec::IntoIter<Arc<Hold>>,
    are_imports_done: bool,
}

impl Batch {
    /// `roots` and all that they use, which comes after `imports` and after its own imports.
    pub fn new(dylib: &Arc<Dylib>, roots: impl IntoIterator<Item = Id>, mut imports: Vec<Arc<Hold>>) -> Self {
        let state = dylib.state.lock();
        let units = state.units.reachable(roots, |unit| !unit.is_ready);
        let modules = loaded(&state, units.iter().copied());
        imports.extend(units.iter().flat_map(|&unit| state.units[unit].imports.iter().cloned()));
        Self { dylib: Arc::clone(dylib), units, modules, imports: imports.into_iter(), are_imports_done: true }
    }

    /// It says whether all the constructors are done, which they are not if one of them is the caller.
    ///
    /// It does not recurse, since in a REPL each line's module imports the one before.
    ///
    /// # Safety
    ///
    /// As for [`lifetime::initialize`], for all of them.
    pub unsafe fn run(self) -> bool {
        let (mut current, mut importers) = (self, Vec::new());
        loop {
            if let Some(import) = current.imports.next() {
                importers.push(current);
                current = Self::new(import.dylib(), [import.unit], Vec::new());
                continue;
            }
            // SAFETY: the caller guarantees that the constructors are safe to run.
            let is_done = unsafe { current.run_own() };
            let Some(importer) = importers.pop() else { return is_done };
            current = importer;
            current.are_imports_done &= is_done;
        }
    }

    unsafe fn run_own(self) -> bool {
        // SAFETY: the caller guarantees that the constructors are safe to run.
        unsafe {
            self.modules.iter().for_each(|module| module.resolve_ifuncs());
            lifetime::initialize(&lifetimes(&self.modules));
        }
        let is_done = self.are_imports_done && self.modules.iter().all(|module| module.lifetime.is_initialized());
        let mut state = self.dylib.state.lock();
        for &unit in &self.units {
            if let Some(unit) = state.units.get_mut(unit) {
                unit.is_ready |= is_done;
            }
        }
        is_done
    }
}

impl Owner {
    /// # Safety
    ///
    /// As for [`lifetime::initialize`], for every member and all that it uses.
    pub unsafe fn initialize(self: &Arc<Self>) -> Result<(), Error> {
        let members = self.link(Compiled::has_constructors)?;
        // Another thread may remove one meanwhile, which must not free it under its constructors.
        let holds: Vec<_> = members.iter().filter_map(|&unit| self.hold_if_alive(unit)).collect();
        // SAFETY: the caller guarantees that the constructors are safe to run.
        unsafe { Batch::new(&self.0, holds.iter().map(|hold| hold.unit), Vec::new()).run() };
        Ok(())
    }
}

impl Hold {
    /// Runs the constructors of the unit, which must be linked, and of all that it uses.
    ///
    /// # Safety
    ///
    /// As for [`lifetime::initialize`], for all of them.
    #[inline]
    pub unsafe fn initialize(&self) {
        if !self.is_ready.load(Ordering::Acquire) {
            // SAFETY: the caller guarantees that the constructors are safe to run.
            let is_done = unsafe { Batch::new(self.dylib(), [self.unit], Vec::new()).run() };
            self.is_ready.fetch_or(is_done, Ordering::Release);
        }
    }
}
