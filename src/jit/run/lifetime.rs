//! A module's constructors and destructors.

#![expect(unsafe_code, reason = "runs JIT code")]

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::arguments::{self, Strings};
use super::construction::{Claim, Construction};
pub use super::handlers::KeepAlive;
use super::{epoch, handlers};
use crate::jit::source::object::Table;

/// The C library passes constructors `argc`, `argv` and `envp`. Destructors ignore them.
type Procedure = unsafe extern "C-unwind" fn(c_int, Strings, Strings);

/// Each has its priority, and they are in the order of the object's tables.
type Procedures = Box<[(u32, Procedure)]>;

/// The module must be [finalized](finalize) before this is dropped.
pub struct Lifetime {
    handle: Option<usize>,
    constructors: Procedures,
    destructors: Procedures,
    construction: Construction,
    is_destroyed: AtomicBool,
}

impl Lifetime {
    /// # Safety
    ///
    /// Each table's section is loaded and linked at its index in `addresses`.
    pub unsafe fn new<'a>(handle: Option<u64>, tables: impl Iterator<Item = Table<'a>>, addresses: &[u64]) -> Self {
        let (mut constructors, mut destructors) = (Vec::new(), Vec::new());
        for table in tables {
            let start = ptr::with_exposed_provenance::<Option<Procedure>>(addresses[table.section] as usize);
            let index = |step: usize| if table.reversed { table.length - 1 - step } else { step };
            // SAFETY: the section is this long, and any bits make an optional function pointer.
            let procedures = (0..table.length).filter_map(|step| unsafe { start.add(index(step)).read_unaligned() });
            let list = if table.is_constructors { &mut constructors } else { &mut destructors };
            list.extend(procedures.map(|procedure| (table.priority, procedure)));
        }
        Self {
            handle: handle.map(|handle| handle as usize),
            constructors: constructors.into(),
            destructors: destructors.into(),
            construction: Construction::default(),
            is_destroyed: false.into(),
        }
    }

    /// The module's `__dso_handle`, if it has one.
    pub fn handle(&self) -> Option<u64> {
        self.handle.map(|handle| handle as u64)
    }

    /// Says what to keep alive for this module's thread-local destructors. It must come before any of its code runs.
    pub fn set_keeper(&self, keeper: impl Fn(&[u64]) -> Option<KeepAlive> + Send + Sync + 'static) {
        if let Some(handle) = self.handle {
            handlers::add_module(handle, Arc::new(keeper));
        }
    }

    pub fn is_initialized(&self) -> bool {
        self.construction.is_done()
    }

    /// Whether running the destructors is the caller's task.
    fn claim_destructors(&self) -> bool {
        // A constructor that is still running has called `exit`.
        let is_constructed = self.is_initialized() || self.construction.is_running_here();
        is_constructed && !self.is_destroyed.swap(true, Ordering::AcqRel)
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        if let Some(handle) = self.handle {
            handlers::remove_module(handle);
        }
    }
}

/// As a static linker orders them: by priority, and then by module. Each comes with the index of its list.
fn merged<'a>(lists: impl Iterator<Item = &'a Procedures>) -> Vec<(usize, Procedure)> {
    let mut all = Vec::from_iter(lists.enumerate().flat_map(|(index, list)| list.iter().map(move |it| (index, it))));
    all.sort_by_key(|(_, (priority, _))| priority);
    all.into_iter().map(|(index, &(_, procedure))| (index, procedure)).collect()
}

unsafe fn call(procedure: Procedure) {
    let (_call, (count, words, environment)) = (epoch::pin(), arguments::get());
    // SAFETY: the caller guarantees that the procedure is safe to run.
    unsafe { procedure(count, words, environment) };
}

/// Runs the constructors of those modules that have not had them run, or waits for the threads that are running them.
///
/// A module is claimed only from its first constructor to its last, so that it holds up no call that does not need it.
///
/// # Safety
///
/// The constructors, and later the destructors, must be safe to run.
pub unsafe fn initialize(modules: &[&Lifetime]) {
    let plain = modules.iter().filter(|module| module.constructors.is_empty());
    plain.filter_map(|module| module.construction.claim()).for_each(Claim::finish);

    let mut progress = Vec::from_iter(modules.iter().map(|_| (0, None)));
    for (index, constructor) in merged(modules.iter().map(|module| &module.constructors)) {
        let (module, (passed, claim)) = (modules[index], &mut progress[index]);
        if *passed == 0 {
            *claim = module.construction.claim();
        }
        if claim.is_some() {
            // SAFETY: the caller guarantees that the constructors are safe to run.
            unsafe { call(constructor) };
        }
        *passed += 1;
        if let Some(claim) = claim.take_if(|_| *passed == module.constructors.len()) {
            claim.finish();
        }
    }
}

/// Runs the modules' `atexit` handlers and destructors, each once.
///
/// # Safety
///
/// Their code must not rely on its globals from now on.
pub unsafe fn finalize(modules: &[&Lifetime]) {
    let handles = Vec::from_iter(modules.iter().filter_map(|module| module.handle));
    let owing = modules.iter().filter(|module| !module.destructors.is_empty() && module.claim_destructors());
    // SAFETY: whoever ran the constructors vouched for the destructors, and the caller for the time being right.
    unsafe {
        // As when a program exits: handlers, then destructors, then any handlers that those have added.
        handlers::run(&handles);
        let destructors = merged(owing.map(|module| &module.destructors));
        if !destructors.is_empty() {
            destructors.into_iter().rev().for_each(|(_, destructor)| call(destructor));
            handlers::run(&handles);
        }
    }
}
