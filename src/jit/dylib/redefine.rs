//! The two steps of a redefinition. The new version's constructors run between them, outside the namespace's lock.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::graph::Id;
use super::handles::{Dylib, Hold, Owner};
use super::linker::{Linker, Surroundings};
use super::state::State;
use super::symbols::Definition;
use super::unit::{Body, Compiled, Role};
use crate::jit::error::Error;
use crate::jit::link::Symbol;
use crate::jit::source::object::Strength;

/// A number for a version that is about to be compiled.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A version that existing stubs do not lead to yet.
struct Staged<'m> {
    /// It has a hold that is the caller's.
    version: Id,
    /// Each stub that is to lead to it, with the function. The version uses them, so they stay.
    switches: Vec<(Id, &'m Definition)>,
    /// Where its functions are, unless it has been left unlinked.
    bodies: Option<HashMap<String, Symbol>>,
}

/// Takes a staged version out of the namespace again if one of its constructors unwinds, or a newer one comes.
struct Rollback<'a>(&'a Arc<Owner>, &'a Hold);

impl Drop for Rollback<'_> {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

impl Owner {
    /// A version that `gives_way` is refused if one with a higher serial has replaced any of its functions.
    ///
    /// # Safety
    ///
    /// As for `Namespace::redefine`.
    #[expect(unsafe_code, reason = "runs constructors")]
    pub unsafe fn redefine(self: &Arc<Self>, module: &Arc<Compiled>, gives_way: bool) -> Result<Arc<Hold>, Error> {
        let check = |state: &State<_>| if gives_way { state.check_is_newest(module) } else { Ok(()) };
        let staged = self.0.with_linker(|linker| check(linker.state).and_then(|()| linker.stage(module)))?;
        let version = self.adopt(staged.version);
        let rollback = Rollback(self, &version);
        if staged.bodies.is_some() {
            // SAFETY: the caller guarantees that the constructors are safe to run.
            unsafe { version.initialize() };
        }
        let mut state = self.0.state.lock();
        check(&state)?;
        state.switch(&staged);
        drop(state);
        mem::forget(rollback);
        self.reclaim();
        Ok(version)
    }
}

impl<S: Surroundings> Linker<'_, S> {
    /// Adds and links a version. A function that is new to the namespace gets its stub, which leads there at once.
    fn stage<'m>(&mut self, module: &'m Arc<Compiled>) -> Result<Staged<'m>, Error> {
        let functions = self.state.winning_functions(module)?;
        for function in &functions {
            self.take_stub_over(&function.name)?;
        }
        let old = Vec::from_iter(functions.iter().filter_map(|&it| Some((self.state.stub_of(&it.name)?, it))));
        let new = Vec::from_iter(functions.iter().filter(|it| self.state.stub_of(&it.name).is_none()));
        self.state.check_no_copy_stays(module, &old)?;
        let stubs = new.iter().map(|_| self.outside.engine().loader.stubs.plain()).collect::<Result<Vec<_>, _>>();
        let stubs = stubs.map_err(|why| Error::link(&module.name, why))?;

        let version = self.state.add(module)?;
        let add_stub = |(function, stub): (&&Definition, _)| self.state.add_stub(function, Arc::new(stub), version);
        let stubs: Vec<_> = new.into_iter().zip(stubs).map(add_stub).collect();
        // Nothing can call it yet, so it can wait for a function that comes later, as a module that is added does.
        let can_wait =
            !functions.is_empty() && old.iter().all(|&(stub, _)| self.state.awaited_version(stub, &[]).is_some());
        let bodies = match self.link([version]) {
            Ok(mut addresses) => addresses.remove(&version),
            Err(Error::Unresolved { .. }) if can_wait && self.inquiry.check(&module.name).is_ok() => None,
            Err(error) => {
                // Nothing has come to use them, and nothing of theirs has run.
                self.state.expel(version);
                self.state.units.remove(&stubs.into_iter().chain([version]).collect());
                return Err(error);
            }
        };
        old.iter().for_each(|&(stub, _)| self.state.units.add_use(version, stub));
        // Only its variables keep a version in the namespace once its functions have been replaced.
        if module.has_variables() || functions.is_empty() {
            self.state.units.hold(version);
        } else {
            self.state.units[version].is_member = false;
        }
        Ok(Staged { version, switches: old, bodies })
    }

    /// Makes the stub of a lazy function one that can be redefined. It goes on leading where it did.
    fn take_stub_over(&mut self, name: &str) -> Result<(), Error> {
        let Some((module, part)) = self.state.part_of(name) else { return Ok(()) };
        self.link([module])?;
        let unit = &mut self.state.units[module];
        // Those who are linked to the stub from now on use the module too, and nothing else would say so.
        unit.is_shared = true;
        let definition = unit.compiled().and_then(|it| Some(it.definitions[it.position(name)?].clone()));
        let (definition, lazy) = definition.zip(unit.lazy_code()).expect("a part that has won has been linked");
        let stub = Arc::clone(&lazy.parts[part].stub);
        self.state.symbols.remove(module, name);
        let stub = self.state.add_stub(&definition, stub, module);
        // The module's own code, and all that has been linked to it, can reach the stub.
        self.state.units.add_use(module, stub);
        Ok(())
    }
}

impl<H> State<H> {
    /// The functions of a version that callers are to get. A weak one replaces only another weak version.
    fn winning_functions<'m>(&self, module: &'m Compiled) -> Result<Vec<&'m Definition>, Error> {
        let rival = |function: &Definition| {
            let winner = self.symbols.winner(&function.name).filter(|_| function.strength == Strength::Weak)?;
            (winner.strength != Strength::Weak || !self.is_redefinable(&function.name)).then_some(winner.unit)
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
        self.units[self.stub_of(name)?].version()
    }

    /// The unlinked version that a stub leads to, unless one of the `coming` modules is about to replace it there.
    pub(super) fn awaited_version(&self, stub: Id, coming: &[Id]) -> Option<Id> {
        let Body::Stub { name, version, .. } = &self.units[stub].body else { return None };
        let replaces =
            |it: &Arc<Compiled>| it.position(name).is_some_and(|index| it.is_behind_stub(&it.definitions[index]));
        let is_replaced = || coming.iter().any(|&unit| self.units[unit].unlinked().is_some_and(replaces));
        (self.units[*version].unlinked().is_some() && !is_replaced()).then_some(*version)
    }

    /// Points the stubs that lead to no code yet at the functions of a version that is being linked.
    pub(super) fn point_waiting_stubs(&self, module: &Compiled, bodies: &HashMap<String, Symbol>) {
        for function in module.definitions.iter().filter(|it| module.is_behind_stub(it)) {
            if let Some(unit) = self.stub_of(&function.name).filter(|&unit| self.awaited_version(unit, &[]).is_some())
                && let Body::Stub { stub, .. } = &self.units[unit].body
            {
                stub.point_at(bodies[&*function.name].address);
            }
        }
    }

    fn check_is_newest(&self, module: &Compiled) -> Result<(), Error> {
        let serial = |it: &Compiled| if let Role::Version { serial, .. } = it.role { serial } else { 0 };
        for function in self.winning_functions(module)? {
            let current = self.version_of(&function.name).and_then(|version| self.units[version].compiled());
            if let Some(newer) = current.filter(|current| serial(current) > serial(module)) {
                let (file, name, newer) = (module.name.clone(), function.name.to_string(), newer.name.clone());
                return Err(Error::Superseded { file, name, newer });
            }
        }
        Ok(())
    }

    /// Refuses to replace only some of an object's functions, since its compiler may have inlined them into the others.
    fn check_no_copy_stays(&self, module: &Compiled, replaced: &[(Id, &Definition)]) -> Result<(), Error> {
        let is_strong = |function: &&Definition| function.is_code && function.strength == Strength::Strong;
        let strong = replaced.iter().map(|&(_, function)| function).filter(is_strong);
        for version in BTreeSet::from_iter(strong.filter_map(|it| self.version_of(&it.name))) {
            let old = self.units[version]
                .compiled()
                .filter(|old| matches!(old.role, Role::Version { is_precompiled: true, .. }));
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
        for &(unit, function) in &staged.switches {
            let Body::Stub { stub, version, .. } = &mut self.units[unit].body else { continue };
            let (stub, old) = (Arc::clone(stub), mem::replace(version, staged.version));
            let body = staged.bodies.as_ref().map(|bodies| bodies[&*function.name].address);
            self.retired.replace(&mut self.units, unit, [old, staged.version], || stub.point_at(body.unwrap_or(0)));
            if let Some(part) = self.units[old].compiled().and_then(|it| it.part(&function.name))
                && let Some(lazy) = self.units[old].lazy_code()
            {
                lazy.give_up(part);
            }
            if self.units[unit].is_member {
                self.name_stub(unit, function, &stub);
            }
        }
        self.pass_exposure_on(Dylib::expose);
    }
}
