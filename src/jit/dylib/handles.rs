//! A namespace's lock, the handles that keep its units, and the running of their constructors and destructors.
//!
//! JIT code never runs under the lock, since any call may be the first of a lazy function and need it. A namespace may
//! take the lock of one that it imports, and imports form no cycle.

#![expect(unsafe_code, reason = "runs JIT code")]

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::{mem, process};

use parking_lot::{Mutex, MutexGuard, ReentrantMutex};

use super::graph::Id;
use super::linker::{Linker, Surroundings};
use super::state::State;
use super::unit::{Compiled, Unit};
use crate::jit::engine::Engine;
use crate::jit::error::{AfterFailure, Error};
use crate::jit::link::stub::Stub;
use crate::jit::link::{Loaded, Symbol};
use crate::jit::run::epoch;
use crate::jit::run::lifetime::{self, KeepAlive, Lifetime};
use crate::jit::source::archive::Archive;
use crate::jit::source::object::Strength;

type Locked<'a> = MutexGuard<'a, State<Arc<Hold>>>;

/// A namespace, as its handles share it. Dropping it runs the destructors, which may still call lazy functions.
pub struct Owner(Arc<Dylib>);

/// A namespace, as its own code refers to it.
struct Dylib {
    state: Mutex<State<Arc<Hold>>>,
    engine: Arc<Engine>,
    name: String,
    /// Constructors run one batch at a time, so that two batches never wait for each other's modules.
    constructing: ReentrantMutex<()>,
    imports: Mutex<Vec<Arc<Owner>>>,
    /// Their threads may be in any module until they have been dropped, so no member is freed before that.
    runtimes: Mutex<Vec<KeepAlive>>,
    itself: Weak<Self>,
    owner: Weak<Owner>,
}

/// Keeps one unit loaded, with all that it uses, and keeps its namespace.
pub struct Hold {
    owner: Arc<Owner>,
    unit: Id,
    is_ready: AtomicBool,
}

impl Owner {
    pub fn new(engine: Arc<Engine>, name: String) -> Arc<Self> {
        Arc::new_cyclic(|owner| {
            Self(Arc::new_cyclic(|itself| Dylib {
                engine,
                name,
                state: Mutex::new(State::new()),
                constructing: ReentrantMutex::new(()),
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
    fn adopt(self: &Arc<Self>, unit: Id) -> Arc<Hold> {
        Arc::new(Hold { owner: Arc::clone(self), unit, is_ready: false.into() })
    }

    fn hold(self: &Arc<Self>, state: &mut Locked<'_>, unit: Id) -> Arc<Hold> {
        state.units.hold(unit);
        self.adopt(unit)
    }

    pub fn add(self: &Arc<Self>, module: Compiled) -> Result<Arc<Hold>, Error> {
        let mut state = self.0.state.lock();
        let unit = state.add(module)?;
        Ok(self.hold(&mut state, unit))
    }

    pub fn add_archive(&self, archive: Archive) {
        self.0.state.lock().archives.push(archive);
    }

    #[cfg(feature = "mlir22")]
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

    fn find_own(self: &Arc<Self>, name: &str, sees_hidden: bool) -> Result<Option<(Symbol, Arc<Hold>)>, Error> {
        let mut state = self.0.state.lock();
        // A member of an archive shows only once it has been taken whether it hides the name.
        let is_visible = |state: &Locked<'_>| sees_hidden || !state.symbols.is_hidden(name);
        let binding = if is_visible(&state) { self.0.linker(&mut state).find(name, false)? } else { None };
        Ok(binding.filter(|_| is_visible(&state)).map(|it| (it.symbol, self.hold(&mut state, it.owner))))
    }

    /// What a module of this namespace would take `name` for, leaving the host aside.
    pub fn find(self: &Arc<Self>, name: &str) -> Result<Option<(Symbol, Arc<Hold>)>, Error> {
        self.find_own(name, true)?.map_or_else(|| self.0.find_imported(name), |found| Ok(Some(found)))
    }

    /// Calls `describe` with each name, its module, and whether it is code, weak and hidden.
    pub fn symbols<T>(&self, describe: impl Fn(&str, &str, [bool; 3]) -> T) -> Vec<T> {
        let state = self.0.state.lock();
        let winners = state.symbols.names().filter_map(|name| Some((name, state.symbols.winner(name)?)));
        let symbols = winners.map(|(name, it)| {
            let flags = [it.is_code, it.strength != Strength::Strong, state.symbols.is_hidden(name)];
            describe(name, state.module_name(it.unit), flags)
        });
        symbols.collect()
    }

    /// Links the modules that are members and are `wanted`, and says which those are.
    pub fn link(&self, wanted: impl Fn(&Compiled) -> bool) -> Result<Vec<Id>, Error> {
        let mut state = self.0.state.lock();
        let is_wanted = |unit: &Unit<_>| unit.is_member && unit.compiled().is_some_and(|module| wanted(module));
        let members: Vec<_> = state.units.iter().filter(|(_, unit)| is_wanted(unit)).map(|(id, _)| id).collect();
        self.0.linker(&mut state).link(members.iter().copied())?;
        Ok(members)
    }

    /// # Safety
    ///
    /// As for [`lifetime::initialize`], for every member and all that it uses.
    pub unsafe fn initialize(self: &Arc<Self>) -> Result<(), Error> {
        let members = self.link(|module| module.parse().is_ok_and(|object| object.tables().next().is_some()))?;
        // Another thread may remove one meanwhile, which must not free it under its constructors.
        let holds: Vec<_> = members.iter().filter_map(|&unit| self.hold_if_alive(unit)).collect();
        // SAFETY: the caller guarantees that the constructors are safe to run.
        unsafe { self.0.initialize(holds.iter().map(|hold| hold.unit), Vec::new()) };
        Ok(())
    }

    fn hold_if_alive(self: &Arc<Self>, unit: Id) -> Option<Arc<Hold>> {
        let mut state = self.0.state.lock();
        state.units.get_mut(unit).filter(|unit| !unit.is_finalized)?;
        Some(self.hold(&mut state, unit))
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
        let linked = state.units.iter().filter_map(|(_, unit)| unit.linked());
        linked.flat_map(super::unit::Linked::objects).map(|it| it.registration.key()).collect()
    }

    /// # Safety
    ///
    /// As for `Namespace::redefine`.
    pub unsafe fn redefine(self: &Arc<Self>, module: Compiled) -> Result<Arc<Hold>, Error> {
        let staged = self.0.linker(&mut self.0.state.lock()).stage(module)?;
        let version = self.adopt(staged.version);
        // SAFETY: the caller guarantees that the constructors are safe to run.
        unsafe { version.initialize() };
        self.0.linker(&mut self.0.state.lock()).switch(&staged);
        self.reclaim();
        Ok(version)
    }

    /// Frees the versions that no call can be in, and says how many others are waiting.
    pub fn reclaim(&self) -> usize {
        // The tickets of other namespaces may come first, so one round can bring nothing although ours are due.
        let mut idle_rounds = 0;
        loop {
            epoch::advance();
            let mut state = self.0.state.lock();
            let (expired, waiting) = (state.retired.take_expired(), state.retired.count());
            idle_rounds = if expired.is_empty() { idle_rounds + 1 } else { 0 };
            Dylib::release(state, expired);
            if waiting == 0 || idle_rounds == 2 {
                return waiting;
            }
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: no handle is left to call or to free a module through.
        unsafe { self.finalize() };
        // Their threads may still make first calls, so they end while the namespace is whole.
        let runtimes = mem::take(&mut *self.0.runtimes.lock());
        drop(runtimes);
    }
}

fn loaded(state: &Locked<'_>, units: impl IntoIterator<Item = Id>) -> Vec<Arc<Loaded>> {
    units.into_iter().filter_map(|unit| Some(Arc::clone(&state.units[unit].linked()?.loaded))).collect()
}

fn lifetimes(modules: &[Arc<Loaded>]) -> Vec<&Lifetime> {
    modules.iter().map(|module| &module.lifetime).collect()
}

impl Dylib {
    fn linker<'a>(&'a self, state: &'a mut Locked<'_>) -> Linker<'a, Self> {
        Linker { state, outside: self }
    }

    fn imports(&self) -> Vec<Arc<Owner>> {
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

    /// Runs the constructors of these units and imports, and of all that they use. It says whether they are done, which
    /// they are not if one of them is the caller.
    ///
    /// # Safety
    ///
    /// As for [`lifetime::initialize`], for all of them.
    unsafe fn initialize(&self, roots: impl IntoIterator<Item = Id>, mut imports: Vec<Arc<Hold>>) -> bool {
        let state = self.state.lock();
        let units = state.units.reachable(roots, |unit| !unit.is_ready);
        let modules = loaded(&state, units.iter().copied());
        imports.extend(units.iter().flat_map(|&unit| state.units[unit].imports.iter().cloned()));
        drop(state);

        // SAFETY: the caller guarantees that the constructors are safe to run.
        let unfinished_imports = imports.iter().filter(|import| !unsafe { import.initialize() }).count();
        let are_constructed = || modules.iter().all(|module| module.lifetime.is_initialized());
        if !are_constructed() {
            let _alone = self.constructing.lock();
            // SAFETY: as above.
            unsafe { lifetime::initialize(&lifetimes(&modules)) };
        }
        let is_done = unfinished_imports == 0 && are_constructed();
        let mut state = self.state.lock();
        for unit in units {
            state.units.get_mut(unit).into_iter().for_each(|unit| unit.is_ready |= is_done);
        }
        is_done
    }

    /// Compiles and links a part of a lazy module, which a call has just reached, and says where it is.
    fn first_call(&self, unit: Id, part: usize) -> Result<u64, Error> {
        let module = self.state.lock().units[unit].compiled().cloned();
        let (module, lazy) = module.as_ref().and_then(|it| Some((it, it.lazy.as_ref()?))).expect("a lazy module");
        let function = &lazy.split.parts[part].name;
        let name = format!("`{function}` in {}", module.name);
        let link = |object: &[u8]| self.linker(&mut self.state.lock()).link_part(unit, &name, function, object);
        let entry = lazy.entry(&self.engine, &name, part, link)?;

        let imports = if entry.has_late_imports { self.state.lock().units[unit].imports.clone() } else { Vec::new() };
        // SAFETY: whoever has made the call vouches for the constructors of all that it needs.
        if unsafe { self.initialize(entry.late, imports) } {
            self.state.lock().units[unit].linked().inspect(|linked| linked.stubs[part].point_at(entry.address));
        }
        Ok(entry.address)
    }
}

impl Surroundings for Dylib {
    type Hold = Arc<Hold>;

    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn find_imported(&self, name: &str) -> Result<Option<(Symbol, Arc<Hold>)>, Error> {
        self.imports().iter().find_map(|import| import.find_own(name, false).transpose()).transpose()
    }

    fn places(&self) -> impl Iterator<Item = String> {
        let imports = self.imports().into_iter().map(|import| import.name().to_owned());
        [self.name.clone()].into_iter().chain(imports).map(|name| format!("the namespace {name}"))
    }

    fn lazy_stub(&self, unit: Id, part: usize) -> io::Result<Stub> {
        let dylib = Weak::clone(&self.itself);
        Stub::lazy(Box::new(move || {
            let dylib = dylib.upgrade().expect("a namespace outlives the calls into it");
            loop {
                let error = match dylib.first_call(unit, part) {
                    Ok(address) => return address,
                    Err(error) => error,
                };
                if dylib.engine.on_lazy_failure.as_ref().is_none_or(|handler| handler(&error) == AfterFailure::Abort) {
                    let _ = writeln!(io::stderr(), "jitsan: a lazy function was called, and {error}");
                    process::abort();
                }
            }
        }))
    }

    fn keeper(&self, unit: Id) -> impl Fn() -> Option<KeepAlive> + Send + Sync + 'static {
        let owner = Weak::clone(&self.owner);
        move || Some(owner.upgrade()?.hold_if_alive(unit)?)
    }

    fn expose(hold: &Arc<Hold>) {
        hold.expose();
    }
}

impl Hold {
    fn dylib(&self) -> &Dylib {
        &self.owner.0
    }

    pub fn link(&self) -> Result<(), Error> {
        self.dylib().linker(&mut self.dylib().state.lock()).link([self.unit]).map(drop)
    }

    /// What the module takes one of its own definitions for, once it is linked.
    pub fn export(&self, name: &str) -> Option<Symbol> {
        self.dylib().state.lock().units[self.unit].linked()?.exports.get(name).copied()
    }

    /// The module's own object, once it is linked.
    pub fn loaded(&self) -> Option<Arc<Loaded>> {
        loaded(&self.dylib().state.lock(), [self.unit]).pop()
    }

    /// The bytes of memory that the module takes once it is linked, with the lazy functions that have been compiled.
    pub fn size(&self) -> Option<u64> {
        let state = self.dylib().state.lock();
        state.units[self.unit].linked().map(|it| it.objects().map(Loaded::size).sum())
    }

    /// Notes that calls which are not pinned may reach the unit from now on.
    pub fn expose(&self) {
        let mut state = self.dylib().state.lock();
        state.units.expose(self.unit);
        self.dylib().linker(&mut state).pass_exposure_on();
    }

    /// Runs the constructors of the unit, which must be linked, and of all that it uses. It says whether they are done.
    ///
    /// # Safety
    ///
    /// As for [`lifetime::initialize`], for all of them.
    pub unsafe fn initialize(&self) -> bool {
        if self.is_ready.load(Ordering::Acquire) {
            return true;
        }
        // SAFETY: the caller guarantees that the constructors are safe to run.
        let is_done = unsafe { self.dylib().initialize([self.unit], Vec::new()) };
        self.is_ready.fetch_or(is_done, Ordering::Release);
        is_done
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
