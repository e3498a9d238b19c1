//! The two steps of a redefinition. The new version's constructors run between them, outside the namespace's lock.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::graph::Id;
use super::handles::{Dylib, Hold, Owner};
use super::linker::{Linker, Surroundings};
use super::state::State;
use super::symbols::Definition;
use super::unit::{Body, Compiled, Role};
use crate::jit::error::Error;
use crate::jit::source::object::Strength;

/// A version that is linked, and that existing stubs do not lead to yet.
struct Staged<'m> {
    /// It has a hold that is the caller's.
    version: Id,
    /// Each stub that is to lead to it, with the function and its address. The version uses them, so they stay.
    switches: Vec<(Id, &'m Definition, u64)>,
}

/// Takes a staged version out of the namespace again if one of its constructors unwinds.
struct Rollback<'a>(&'a Arc<Owner>, &'a Hold);

impl Drop for Rollback<'_> {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

impl Owner {
    /// # Safety
    ///
    /// As for `Namespace::redefine`.
    #[expect(unsafe_code, reason = "runs constructors")]
    pub unsafe fn redefine(self: &Arc<Self>, module: &Arc<Compiled>) -> Result<Arc<Hold>, Error> {
        let staged = self.0.with_linker(|linker| linker.stage(module))?;
        let version = self.adopt(staged.version);
        let rollback = Rollback(self, &version);
        // SAFETY: the caller guarantees that the constructors are safe to run.
        unsafe { version.initialize() };
        mem::forget(rollback);
        self.0.state.lock().switch(&staged);
        self.reclaim();
        Ok(version)
    }
}

impl<S: Surroundings> Linker<'_, S> {
    /// Adds and links a version. A function that is new to the namespace gets its stub, which leads there at once.
    fn stage<'m>(&mut self, module: &'m Arc<Compiled>) -> Result<Staged<'m>, Error> {
        let functions = self.state.winning_functions(module)?;
        let (old, new): (Vec<&Definition>, Vec<_>) =
            functions.iter().partition(|it| self.state.stub_of(&it.name).is_some());
        self.state.check_no_copy_stays(module, &old)?;
        let stubs = new.iter().map(|_| self.outside.engine().loader.stubs.plain()).collect::<Result<Vec<_>, _>>();
        let stubs = stubs.map_err(|why| Error::link(&module.name, why))?;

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
        // Only its variables keep a version in the namespace once its functions have been replaced.
        if module.has_variables() || functions.is_empty() {
            self.state.units.hold(version);
        } else {
            self.state.units[version].is_member = false;
        }
        let switches = old.into_iter().filter_map(|it| Some((self.state.stub_of(&it.name)?, it, body(&it.name))));
        Ok(Staged { version, switches: switches.collect() })
    }
}

impl<H> State<H> {
    /// The functions of a version that callers are to get. A weak one replaces only another weak version.
    fn winning_functions<'m>(&self, module: &'m Compiled) -> Result<Vec<&'m Definition>, Error> {
        let rival = |function: &Definition| {
            let winner = self.symbols.winner(&function.name).filter(|_| function.strength == Strength::Weak)?;
            (winner.strength != Strength::Weak || self.stub_of(&function.name).is_none()).then_some(winner.unit)
        };
        let functions = || module.definitions.iter().filter(|it| it.is_code);
        let winners: Vec<_> = functions().filter(|it| rival(it).is_none()).collect();
        match functions().find_map(|it| Some((it, rival(it)?))) {
            Some((loser, rival)) if winners.is_empty() && !module.has_variables() && !module.has_constructors() => {
                let (name, rival) = (&loser.name, self.module_name(rival));
                Err(Error::link(
                    &module.name,
                    format!("it replaces nothing, since its weak `{name}` gives way to that of {rival}"),
                ))
            }
            _ => Ok(winners),
        }
    }

    /// The version that the stub of `name` leads to.
    fn version_of(&self, name: &str) -> Option<Id> {
        match self.units[self.stub_of(name)?].body {
            Body::Stub { version, .. } => Some(version),
            Body::Module { .. } => None,
        }
    }

    /// Refuses to replace only some of an object's functions, since its compiler may have inlined them into the others.
    fn check_no_copy_stays(&self, module: &Compiled, replaced: &[&Definition]) -> Result<(), Error> {
        let is_strong = |function: &&Definition| function.is_code && function.strength == Strength::Strong;
        let strong = replaced.iter().copied().filter(is_strong);
        for version in BTreeSet::from_iter(strong.filter_map(|it| self.version_of(&it.name))) {
            let old = self.units[version].compiled().filter(|old| old.role == Role::Version { is_precompiled: true });
            let stays =
                |it: &&Definition| self.version_of(&it.name) == Some(version) && module.position(&it.name).is_none();
            if let Some(old) = old
                && let Some(Definition { name, .. }) = old.definitions.iter().filter(is_strong).find(stays)
            {
                let message = format!(
                    "`{name}` in {} may have inlined a function that this replaces; replace all the functions of an \
                     object together, or give their first version as IR",
                    old.name
                );
                return Err(Error::link(&module.name, message));
            }
        }
        Ok(())
    }
}

impl State<Arc<Hold>> {
    /// Points the stubs at the version, and retires the versions that they led to.
    fn switch(&mut self, staged: &Staged<'_>) {
        for &(unit, function, address) in &staged.switches {
            let Body::Stub { stub, version, .. } = &mut self.units[unit].body else { continue };
            let (stub, old) = (Arc::clone(stub), mem::replace(version, staged.version));
            self.retired.replace(&mut self.units, unit, [old, staged.version], || stub.point_at(address));
            if self.units[unit].is_member {
                self.name_stub(unit, function, &stub);
            }
        }
        self.pass_exposure_on(Dylib::expose);
    }
}
