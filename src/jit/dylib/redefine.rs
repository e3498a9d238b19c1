//! The two steps of a redefinition. The new version's constructors run between them, outside the namespace's lock.

use std::sync::Arc;

use super::graph::Id;
use super::linker::{Linker, Surroundings};
use super::symbols::Definition;
use super::unit::{Body, Compiled};
use crate::jit::error::Error;
use crate::jit::link::stub::Stub;
use crate::jit::source::object::Strength;

/// A version that is linked, and that existing stubs do not lead to yet.
pub struct Staged {
    /// It has a hold that is the caller's.
    pub version: Id,
    /// Each stub that is to lead to it, and where. The version uses them, so they stay.
    switches: Vec<(Id, u64)>,
}

impl<S: Surroundings> Linker<'_, S> {
    /// Adds and links a version. A function that is new to the namespace gets its stub, which leads there at once.
    pub fn stage(&mut self, module: &Arc<Compiled>) -> Result<Staged, Error> {
        let functions: Vec<_> = module.definitions.iter().filter(|it| module.is_behind_stub(it)).collect();
        let (old, new): (Vec<&Definition>, Vec<_>) =
            functions.iter().partition(|it| self.state.stub_of(&it.name).is_some());
        let stubs = new.iter().map(|_| Stub::new()).collect::<Result<Vec<_>, _>>();
        let stubs = stubs.map_err(|why| Error::link(&module.name, why))?;
        // Only its variables keep a version in the namespace once its functions have been replaced.
        let has_variables = module.definitions.iter().any(|it| !it.is_code && it.strength != Strength::Weak);

        let version = self.state.add(module)?;
        let stubs: Vec<_> = new.iter().zip(stubs).map(|(it, stub)| self.state.add_stub(it, stub, version)).collect();
        let addresses = self.link([version]).inspect_err(|_| {
            // Nothing has come to use them, and nothing of theirs has run.
            let added = stubs.iter().copied().chain([version]).collect();
            self.state.expel(version);
            self.state.units.remove(&added);
        })?;
        let body = |name: &str| addresses[&version][name].address;
        for (function, unit) in new.into_iter().zip(stubs) {
            if let Body::Stub { stub, .. } = &self.state.units[unit].body {
                stub.point_at(body(&function.name));
            }
        }
        if has_variables || functions.is_empty() {
            self.state.units.hold(version);
        } else {
            self.state.units[version].is_member = false;
        }
        let switches = old.into_iter().filter_map(|it| Some((self.state.stub_of(&it.name)?, body(&it.name)))).collect();
        Ok(Staged { version, switches })
    }

    /// Points the stubs at the version, and retires the versions that they led to.
    pub fn switch(&mut self, staged: &Staged) {
        for &(unit, address) in &staged.switches {
            let Body::Stub { stub, version, .. } = &mut self.state.units[unit].body else { continue };
            let (stub, old) = (Arc::clone(stub), std::mem::replace(version, staged.version));
            self.state.retired.replace(&mut self.state.units, unit, [old, staged.version], || stub.point_at(address));
        }
        self.pass_exposure_on();
    }
}
