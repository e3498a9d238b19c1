//! A module's constructors and destructors, and the part of the C runtime that goes with them.

#![expect(unsafe_code, reason = "runs JIT code")]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};

use super::{epoch, tls};
use crate::arch;
use crate::jit::source::object::{Object, Table};

/// The C library passes constructors `argc`, `argv` and `envp`. Ours get an empty list for both.
type Procedure = unsafe extern "C-unwind" fn(c_int, &'static usize, &'static usize);
type Destructor = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(destructor: Destructor, object: *mut c_void, handle: *mut c_void) -> c_int;
    fn __cxa_finalize(handle: *mut c_void);
    fn __cxa_thread_atexit_impl(destructor: Destructor, object: *mut c_void, handle: *mut c_void) -> c_int;
}

/// The names that a module's copy of [`stub`] stands for.
pub const HANDLE_NAMES: [&str; 2] = ["__dso_handle", "atexit"];

pub fn needs_handle(object: &Object<'_>) -> bool {
    object.imports().any(|import| HANDLE_NAMES.contains(&import.name))
}

/// Each module's own `atexit`. Its address is the module's `__dso_handle`, so that the C library can run just this
/// module's handlers when the module goes.
pub fn stub() -> Vec<u8> {
    arch::atexit_stub(__cxa_atexit as *const () as u64)
}

/// Our replacement for a function of the C++ runtime, if `name` has one.
pub fn replacement(name: &str) -> Option<u64> {
    match name {
        "__cxa_thread_atexit" | "__cxa_thread_atexit_impl" => Some(thread_atexit as *const () as u64),
        "__emutls_get_address" => Some(tls::get_address as *const () as u64),
        _ => None,
    }
}

pub type KeepAlive = Arc<dyn Send + Sync>;

/// It gives nothing once the module is on its way out.
type Owner = dyn Fn() -> Option<KeepAlive> + Send + Sync;

/// The loaded modules, by `__dso_handle`.
static MODULES: Mutex<BTreeMap<usize, Arc<Owner>>> = Mutex::new(BTreeMap::new());

/// A thread-local variable's destructor runs when its thread ends, so it keeps its module loaded until then.
unsafe extern "C" fn thread_atexit(destructor: Destructor, object: *mut c_void, handle: *mut c_void) -> c_int {
    struct Pending(Destructor, *mut c_void, #[expect(dead_code, reason = "held, not read")] KeepAlive);

    unsafe extern "C" fn run(pending: *mut c_void) {
        // SAFETY: it is the box made below, and the destructor's module is still loaded.
        unsafe {
            let pending = Box::from_raw(pending.cast::<Pending>());
            let _call = epoch::pin();
            (pending.0)(pending.1);
        }
    }

    let owner = MODULES.lock().get(&handle.addr()).cloned();
    // A module that is already running its destructors will be gone before the thread is.
    let Some(owner) = owner.and_then(|owner| owner()) else { return 0 };
    let pending = Box::into_raw(Box::new(Pending(destructor, object, owner)));
    // SAFETY: `run` takes this box. The last argument may be any address in the library that holds `run`.
    unsafe { __cxa_thread_atexit_impl(run, pending.cast(), (&raw const MODULES).cast_mut().cast()) }
}

/// Dropping it runs the destructors, so the code must still be loaded then.
pub struct Lifetime {
    handle: Option<usize>,
    /// Each with its priority, in the order of the object's tables.
    constructors: Vec<(u32, Procedure)>,
    destructors: Vec<(u32, Procedure)>,
    /// Reentrant, because a constructor may call the host, and the host may call the module.
    running: ReentrantMutex<Cell<bool>>,
    started: AtomicBool,
    finished: AtomicBool,
    destroyed: AtomicBool,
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
            constructors,
            destructors,
            running: Default::default(),
            started: false.into(),
            finished: false.into(),
            destroyed: false.into(),
        }
    }

    /// Says what to keep alive for this module's thread-local destructors.
    pub fn set_owner(&self, owner: impl Fn() -> Option<KeepAlive> + Send + Sync + 'static) {
        if let Some(handle) = self.handle {
            MODULES.lock().insert(handle, Arc::new(owner));
        }
    }

    pub fn is_initialized(&self) -> bool {
        self.finished.load(Ordering::Acquire)
    }

    /// Waits for a thread that is running the constructors. It gives something if running them is the caller's task.
    fn claim(&self) -> Option<Running<'_>> {
        let running = self.running.lock();
        if self.started.swap(true, Ordering::AcqRel) {
            assert!(running.get() || self.is_initialized(), "one of this module's constructors has unwound");
            return None;
        }
        running.set(true);
        Some(Running(self, running))
    }

    /// Whether running the destructors is the caller's task.
    fn claim_destructors(&self) -> bool {
        // A constructor that is still running has called `exit`.
        let constructed = self.is_initialized() || self.running.try_lock().is_some_and(|running| running.get());
        constructed && !self.destroyed.swap(true, Ordering::AcqRel)
    }
}

struct Running<'a>(&'a Lifetime, ReentrantMutexGuard<'a, Cell<bool>>);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.1.set(false);
    }
}

/// As a static linker orders them: by priority, and then by module.
fn merged<'a>(lists: impl Iterator<Item = &'a Vec<(u32, Procedure)>>) -> impl DoubleEndedIterator<Item = Procedure> {
    let mut all: Vec<_> = lists.flatten().copied().collect();
    all.sort_by_key(|&(priority, _)| priority);
    all.into_iter().map(|(_, procedure)| procedure)
}

/// Runs the constructors of those modules that have not had them run. Other threads wait until they have finished.
///
/// # Safety
///
/// The constructors, and later the destructors, must be safe to run.
pub unsafe fn initialize(modules: &[&Lifetime]) {
    let claimed: Vec<_> = modules.iter().filter_map(|module| module.claim()).collect();
    for constructor in merged(claimed.iter().map(|module| &module.0.constructors)) {
        let _call = epoch::pin();
        // SAFETY: the caller guarantees that the constructors are safe to run.
        unsafe { constructor(0, &0, &0) };
    }
    claimed.iter().for_each(|module| module.0.finished.store(true, Ordering::Release));
}

/// Runs the modules' `atexit` handlers and destructors, each once.
///
/// # Safety
///
/// Their code must not rely on its globals from now on.
pub unsafe fn finalize(modules: &[&Lifetime]) {
    let run_handlers = || {
        for handle in modules.iter().rev().filter_map(|module| module.handle) {
            let _call = epoch::pin();
            // SAFETY: handlers exist only if JIT code has run, and whoever ran it vouched for them.
            unsafe { __cxa_finalize(ptr::without_provenance_mut(handle)) };
        }
    };
    // As when a program exits: handlers, then destructors, then any handlers that those have added.
    run_handlers();
    let owing = modules.iter().filter(|module| !module.destructors.is_empty() && module.claim_destructors());
    let mut destructors = merged(owing.map(|module| &module.destructors)).rev().peekable();
    if destructors.peek().is_some() {
        let _call = epoch::pin();
        // SAFETY: whoever ran the constructors vouched for the destructors.
        destructors.for_each(|destructor| unsafe { destructor(0, &0, &0) });
        run_handlers();
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        // SAFETY: no handle is left to call the module through.
        unsafe { finalize(&[self]) };
        self.handle.map(|handle| MODULES.lock().remove(&handle));
    }
}
