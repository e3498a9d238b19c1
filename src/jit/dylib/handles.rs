//! A namespace's lock, the handles that keep its units, and the teardown of what no handle keeps.
//!
//! JIT code never runs under the lock, since any call may be the first of a lazy function and need it. A namespace may
//! take the lock of one that it imports, and imports form no cycle.

#![expect(unsafe_code, reason = "runs JIT code")]

use std::collections::HashSet;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use crossbeam::epoch::Guard;
use parking_lot::{Mutex, MutexGuard};

use super::graph::Id;
use super::linker::{Linker, Surroundings};
use super::state::State;
use super::symbols::{Candidate, Definition};
use super::unit::{Compiled, Unit};
use crate::jit::engine::Engine;
use crate::jit::error::Error;
use crate::jit::link::{Inquiry, Loaded, Symbol};
use crate::jit::run::epoch;
use crate::jit::run::lifetime::{self, KeepAlive, Lifetime};
use crate::jit::source::archive::Archive;

pub(super) type Locked<'a> = MutexGuard<'a, State<Arc<Hold>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It has no name, holds one module from `Jit::add`, and imports only its like.
    Alone,
    Shared,
}

/// A namespace, as its handles share it. Dropping it runs the destructors, which may still call lazy functions.
pub struct Owner(pub(super) Arc<Dylib>);

/// A namespace, as its own code refers to it.
pub(super) struct Dylib {
    pub state: Mutex<State<Arc<Hold>>>,
    pub engine: Arc<Engine>,
    pub name: String,
    pub kind: Kind,
    imports: Mutex<Vec<Arc<Owner>>>,
    /// Their threads may be in any module until they have been dropped, so no member is freed before that.
    runtimes: Mutex<Vec<KeepAlive>>,
    pub itself: Weak<Self>,
    pub owner: Weak<Owner>,
}

/// Keeps one unit loaded, with all that it uses, and keeps its namespace.
pub struct Hold {
    owner: Arc<Owner>,
    pub(super) unit: Id,
    /// Whether the unit's constructors have run, and those of all that it uses.
    pub(super) is_ready: AtomicBool,
}

impl Owner {
    pub fn new(engine: Arc<Engine>, name: String, kind: Kind) -> Arc<Self> {
        Arc::new_cyclic(|owner| {
            Self(Arc::new_cyclic(|itself| Dylib {
                engine,
                name,
                kind,
                state: Mutex::new(State::new()),
                imports: Mutex::default(),
                runtimes: Mutex::default(),
                itself: Weak::clone(itself),
                owner: Weak::clone(owner),
            }))
        })
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// The hold that the graph has already counted.
    pub(super) fn adopt(self: &Arc<Self>, unit: Id) -> Arc<Hold> {
        Arc::new(Hold { owner: Arc::clone(self), unit, is_ready: false.into() })
    }

    fn hold(self: &Arc<Self>, state: &mut Locked<'_>, unit: Id) -> Arc<Hold> {
        state.units.hold(unit);
        self.adopt(unit)
    }

    pub fn add(self: &Arc<Self>, module: &Arc<Compiled>) -> Result<Arc<Hold>, Error> {
        let mut state = self.0.state.lock();
        let unit = state.add(module)?;
        Ok(self.hold(&mut state, unit))
    }

    pub fn add_archive(&self, archive: Archive) {
        self.0.state.lock().archives.push(archive);
    }

    /// Sets or removes a host symbol of this namespace's own, and says whether there was one.
    pub fn define(&self, name: String, address: Option<u64>) -> bool {
        let symbols = &mut self.0.state.lock().host_symbols;
        match address {
            Some(address) => symbols.insert(name, address).is_some(),
            None => symbols.remove(&name).is_some(),
        }
    }

    #[cfg(feature = "_mlir")]
    pub fn keep_runtime(&self, runtime: KeepAlive) {
        self.0.runtimes.lock().push(runtime);
    }

    /// Whether the module, or one of its functions, was still in this namespace.
    pub fn remove(self: &Arc<Self>, module: &Hold) -> bool {
        if !Arc::ptr_eq(self, &module.owner) {
            return false;
        }
        let mut state = self.0.state.lock();
        let expelled = state.expel(module.unit);
        let was_member = !expelled.is_empty();
        if self.0.runtimes.lock().is_empty() {
            Dylib::release(state, expelled);
        }
        was_member
    }

    pub fn import(self: &Arc<Self>, other: &Arc<Self>) -> Result<(), Error> {
        /// Without it, two threads could each add one half of a cycle.
        static CHANGING: Mutex<()> = Mutex::new(());
        let _changing = CHANGING.lock();
        let (mut waiting, mut seen) = (vec![Arc::clone(other)], HashSet::new());
        while let Some(next) = waiting.pop() {
            if Arc::ptr_eq(&next, self) {
                let message =
                    format!("importing {} would form a cycle; put such modules into one namespace", other.name());
                return Err(Error::link(self.name(), message));
            }
            waiting.extend(next.0.imports().into_iter().filter(|import| seen.insert(Arc::as_ptr(import))));
        }
        self.0.imports.lock().push(Arc::clone(other));
        Ok(())
    }

    pub(super) fn find_own(
        self: &Arc<Self>,
        name: &str,
        sees_hidden: bool,
        inquiry: &Inquiry,
    ) -> Result<Option<(Symbol, Arc<Hold>)>, Error> {
        let mut state = self.0.state.lock();
        // A member of an archive shows only once it has been taken whether it hides the name.
        let is_visible = |state: &Locked<'_>| sees_hidden || !state.symbols.is_hidden(name);
        let binding = if is_visible(&state) { self.0.linker(&mut state, inquiry).find(name, false)? } else { None };
        let Some(binding) = binding.filter(|_| is_visible(&state)) else { return Ok(None) };
        state.units[binding.owner].is_shared |= !sees_hidden;
        Ok(Some((binding.symbol, self.hold(&mut state, binding.owner))))
    }

    /// What the one module of a namespace of one exports, hidden or not.
    pub(super) fn find_alone(self: &Arc<Self>, name: &str) -> Option<(Symbol, Arc<Hold>)> {
        let mut state = self.0.state.lock();
        let (unit, symbol) = state.units.iter().find_map(|(id, unit)| Some((id, unit.export(name)?)))?;
        Some((symbol, self.hold(&mut state, unit)))
    }

    /// How an error names it.
    pub(super) fn description(&self) -> String {
        match self.0.kind {
            Kind::Shared => format!("the namespace {}", self.name()),
            Kind::Alone => {
                self.0.state.lock().units.iter().flat_map(|(_, it)| it.compiled()).map(|it| &*it.name).collect()
            }
        }
    }

    /// What a module of this namespace would take `name` for, leaving the host aside.
    pub fn find(self: &Arc<Self>, name: &str) -> Result<Option<(Symbol, Arc<Hold>)>, Error> {
        Inquiry::conduct(|inquiry| match self.find_own(name, true, inquiry)? {
            Some(found) => Ok(Some(found)),
            None => self.0.find_imported(name, inquiry),
        })
    }

    /// Calls `describe` with each name's winning definition, and the name of its module.
    pub fn symbols<T>(&self, describe: impl Fn(Definition, &str) -> T) -> Vec<T> {
        let state = self.0.state.lock();
        let winners = state.symbols.names().filter_map(|name| Some((name, state.symbols.winner(name)?)));
        let symbols = winners.map(|(name, &Candidate { unit, strength, is_code, .. })| {
            let is_hidden = state.symbols.is_hidden(name);
            describe(Definition { name: name.into(), strength, is_code, is_hidden }, state.module_name(unit))
        });
        symbols.collect()
    }

    /// Links the modules that are members and are `wanted`, and says which those are.
    pub fn link(&self, wanted: impl Fn(&Compiled) -> bool) -> Result<Vec<Id>, Error> {
        self.0.with_linker(|linker| {
            let units = &linker.state.units;
            let members =
                units.iter().filter(|(_, unit)| unit.is_member).map(|(id, unit)| unit.version().unwrap_or(id));
            let members = Vec::from_iter(members.filter(|&id| units[id].compiled().is_some_and(|it| wanted(it))));
            linker.link(members.iter().copied())?;
            Ok(members)
        })
    }

    pub(super) fn hold_if_alive(self: &Arc<Self>, unit: Id) -> Option<Arc<Hold>> {
        let mut state = self.0.state.lock();
        state.units.get_mut(unit).filter(|unit| !unit.is_finalized)?;
        Some(self.hold(&mut state, unit))
    }

    /// Holds on a unit and on those that have any of these addresses, unless the first is on its way out.
    pub(super) fn keep(self: &Arc<Self>, unit: Id, addresses: &[u64]) -> Option<Vec<Arc<Hold>>> {
        let has = |unit: &Unit<_>, address: u64| unit.objects().any(|(_, loaded)| loaded.contains(address));
        let state = self.0.state.lock();
        let elsewhere = addresses.iter().filter(|&&address| !has(&state.units[unit], address));
        let others: Vec<_> = elsewhere
            .filter_map(|&address| state.units.iter().find(|(_, it)| has(it, address)))
            .map(|(id, _)| id)
            .collect();
        drop(state);
        let own = self.hold_if_alive(unit)?;
        Some(others.into_iter().filter_map(|other| self.hold_if_alive(other)).chain([own]).collect())
    }

    /// Every module that is in memory.
    fn loaded(&self) -> Vec<Arc<Loaded>> {
        let state = self.0.state.lock();
        loaded(&state, state.units.iter().map(|(id, _)| id))
    }

    /// # Safety
    ///
    /// As for [`lifetime::finalize`], for every module. Nothing may free one of them meanwhile.
    pub unsafe fn finalize(&self) {
        // A destructor may call a lazy function, which may bring in another module.
        let mut done = 0;
        while let Some(all) = Some(self.loaded()).filter(|all| all.len() > done) {
            // SAFETY: the caller guarantees that no code relies on the globals once they are destroyed.
            unsafe { lifetime::finalize(&lifetimes(&all)) };
            done = all.len();
        }
    }

    /// The registry's key of every object that is in memory.
    #[cfg(feature = "cli")]
    pub fn keys(&self) -> Vec<crate::Key> {
        let state = self.0.state.lock();
        let current = state.units.iter().flat_map(|(_, unit)| unit.objects()).map(|(_, loaded)| loaded);
        current.chain(state.outrun.iter().map(|code| &code.loaded)).map(Loaded::key).collect()
    }

    /// Frees the versions that no call can be in, and says how many others are waiting.
    pub fn reclaim(&self) -> usize {
        // The tickets of other namespaces may come first, so one round can bring nothing although ours are due.
        let mut idle_rounds = 0;
        loop {
            epoch::advance();
            let mut state = self.0.state.lock();
            let (expired, outrun) = (state.retired.take_expired(), state.outrun.take_expired());
            let waiting = state.retired.iter().len() + state.outrun.iter().len();
            idle_rounds = if expired.is_empty() && outrun.is_empty() { idle_rounds + 1 } else { 0 };
            Dylib::release(state, expired);
            if waiting == 0 || idle_rounds == 2 {
                return waiting;
            }
        }
    }

    /// Frees every module of a namespace that has no handle left, and gives up the namespaces that it imports.
    fn close(&mut self) -> Vec<Arc<Self>> {
        // SAFETY: no handle is left to call or to free a module through.
        unsafe { self.finalize() };
        // Their threads may still make first calls, so they end while the namespace is whole.
        let runtimes = mem::take(&mut *self.0.runtimes.lock());
        drop(runtimes);
        let state = mem::replace(&mut *self.0.state.lock(), State::new());
        drop(state);
        mem::take(&mut self.0.imports.lock())
    }
}

impl Drop for Owner {
    /// It does not recurse, since in a REPL each line's module imports the one before.
    fn drop(&mut self) {
        let mut imports = self.close();
        while let Some(import) = imports.pop() {
            if let Some(mut last) = Arc::into_inner(import) {
                imports.extend(last.close());
            }
        }
    }
}

pub(super) fn loaded(state: &Locked<'_>, units: impl IntoIterator<Item = Id>) -> Vec<Arc<Loaded>> {
    units.into_iter().filter_map(|unit| Some(Arc::clone(&state.units[unit].linked()?.loaded))).collect()
}

pub(super) fn lifetimes(modules: &[Arc<Loaded>]) -> Vec<&Lifetime> {
    modules.iter().map(|module| &module.lifetime).collect()
}

impl Dylib {
    pub fn linker<'a>(&'a self, state: &'a mut Locked<'_>, inquiry: &'a Inquiry) -> Linker<'a, Self> {
        Linker { state, outside: self, inquiry }
    }

    /// Runs `link` under the lock, and again whenever the resolver had to be asked first.
    pub fn with_linker<T>(&self, link: impl Fn(&mut Linker<'_, Self>) -> Result<T, Error>) -> Result<T, Error> {
        Inquiry::conduct(|inquiry| link(&mut self.linker(&mut self.state.lock(), inquiry)))
    }

    pub fn imports(&self) -> Vec<Arc<Owner>> {
        self.imports.lock().clone()
    }

    /// Gives up a hold on each of these units, and frees what nothing leads to any more.
    fn release(mut state: Locked<'_>, mut held: Vec<Id>) {
        loop {
            held.iter().for_each(|&unit| state.units.release(unit));
            let garbage = state.units.garbage(held);
            let owing: Vec<_> = garbage
                .iter()
                .copied()
                .filter(|&unit| !mem::replace(&mut state.units[unit].is_finalized, true))
                .collect();
            if owing.is_empty() {
                let _freed_after_the_lock = state.units.remove(&garbage);
                return drop(state);
            }
            // All of a cycle stays loaded until all its destructors have run.
            owing.iter().for_each(|&unit| state.withdraw(unit));
            garbage.iter().for_each(|&unit| state.units.hold(unit));
            let modules = loaded(&state, owing);
            // SAFETY: nothing but these destructors can call into the garbage.
            MutexGuard::unlocked(&mut state, || unsafe { lifetime::finalize(&lifetimes(&modules)) });
            held = garbage.into_iter().collect();
        }
    }
}

impl Hold {
    pub(super) fn dylib(&self) -> &Arc<Dylib> {
        &self.owner.0
    }

    /// Marks a call as under way, if it can reach a function that may be replaced meanwhile.
    #[inline]
    pub fn pin(&self) -> Option<Guard> {
        (self.owner.0.kind == Kind::Shared).then(epoch::pin)
    }

    /// Lets a module that stands alone use another one, which is linked now. So such imports form no cycle.
    pub fn import(&self, other: &Arc<Self>) -> Result<(), Error> {
        other.link()?;
        let mut state = self.dylib().state.lock();
        let file = state.module_name(self.unit).to_owned();
        if self.dylib().kind == Kind::Shared || other.dylib().kind == Kind::Shared {
            return Err(Error::link(&file, "a module in a namespace can neither import nor be imported by itself"));
        }
        if state.units[self.unit].linked().is_some() {
            return Err(Error::AlreadyLinked { file });
        }
        // Its constructors run first even if none of its symbols is used.
        state.units[self.unit].imports.push(Arc::clone(other));
        self.dylib().imports.lock().push(Arc::clone(&other.owner));
        Ok(())
    }

    pub fn link(&self) -> Result<(), Error> {
        if self.dylib().state.lock().units[self.unit].unlinked().is_none() {
            return Ok(());
        }
        self.dylib().with_linker(|linker| linker.link([self.unit]).map(drop))
    }

    /// Links the module, and gives the address that one of its own definitions has resolved to.
    pub fn export(&self, name: &str) -> Result<Option<Symbol>, Error> {
        self.link().map(|()| self.dylib().state.lock().units[self.unit].export(name))
    }

    /// The module's own object, once it is linked.
    pub fn loaded(&self) -> Option<Arc<Loaded>> {
        loaded(&self.dylib().state.lock(), [self.unit]).pop()
    }

    /// What `read` makes of each of the module's objects that is in memory.
    pub fn objects<T>(&self, read: impl Fn(&[u8], &Loaded) -> T) -> Vec<T> {
        let state = self.dylib().state.lock();
        state.units[self.unit].objects().map(|(object, loaded)| read(object, loaded)).collect()
    }

    /// Notes that calls which are not pinned may reach the unit from now on.
    pub fn expose(&self) {
        let mut state = self.dylib().state.lock();
        state.units.expose(self.unit);
        state.pass_exposure_on(Dylib::expose);
    }
}

impl PartialEq for Hold {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner, &other.owner) && self.unit == other.unit
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        Dylib::release(self.dylib().state.lock(), vec![self.unit]);
    }
}
