//! The functions that JIT code registers to run when the process or a thread ends. A module is known by its handle.

#![expect(unsafe_code, reason = "runs JIT code")]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::epoch;

pub type Destructor = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(destructor: Destructor, object: *mut c_void, handle: usize) -> c_int;
    fn __cxa_finalize(handle: usize);
    fn __cxa_thread_atexit_impl(destructor: Destructor, object: *mut c_void, handle: usize) -> c_int;
}

pub type KeepAlive = Arc<dyn Send + Sync>;

/// Keeps a module loaded, with the modules of its namespace that have these addresses. It gives nothing once the module
/// is on its way out.
pub type Keeper = dyn Fn(&[u64]) -> Option<KeepAlive> + Send + Sync;

struct Handler {
    /// Handlers run in the reverse order of these, whichever modules they belong to.
    serial: u64,
    destructor: Destructor,
    object: usize,
}

struct Module {
    keeper: Arc<Keeper>,
    handlers: Vec<Handler>,
}

struct Modules {
    by_handle: BTreeMap<usize, Module>,
    serial: u64,
}

static MODULES: Mutex<Modules> = Mutex::new(Modules { by_handle: BTreeMap::new(), serial: 0 });

pub fn add_module(handle: usize, keeper: Arc<Keeper>) {
    MODULES.lock().by_handle.insert(handle, Module { keeper, handlers: Vec::new() });
}

/// Its handlers must have been [run].
pub fn remove_module(handle: usize) {
    let _dropped_after_the_lock = MODULES.lock().by_handle.remove(&handle);
}

/// Runs the exit handlers of these modules, the newest first, and forgets their handlers for `fork` and `quick_exit`.
///
/// # Safety
///
/// Their code must not rely on its globals from now on.
pub unsafe fn run(handles: &[usize]) {
    // SAFETY: the caller guarantees that the handlers are safe to run.
    while unsafe { run_newest(handles) }.is_some() {}
    // The C library has handlers of its own if the host has offered its `__cxa_atexit` in place of ours.
    for &handle in handles.iter().rev() {
        let _call = epoch::pin();
        // SAFETY: the caller guarantees that the handlers are safe to run.
        unsafe { __cxa_finalize(handle) };
    }
}

unsafe fn run_newest(handles: &[usize]) -> Option<()> {
    let handler = {
        let modules = &mut MODULES.lock().by_handle;
        let newest = handles.iter().max_by_key(|handle| Some(modules.get(handle)?.handlers.last()?.serial))?;
        modules.get_mut(newest)?.handlers.pop()?
    };
    let _call = epoch::pin();
    // SAFETY: a handler exists only if JIT code has run, and whoever ran it vouched for the handler.
    unsafe { (handler.destructor)(ptr::with_exposed_provenance_mut(handler.object)) };
    Some(())
}

/// `__cxa_atexit`, as the module `caller` calls it.
///
/// The C library can run the handlers of only one handle at a time, so they are kept here. It is given one stand-in for
/// each, which keeps them in order with the host's own when the process exits.
pub unsafe extern "C" fn at_exit(destructor: Destructor, object: *mut c_void, named: usize, caller: usize) -> c_int {
    unsafe extern "C" fn stand_in(handle: *mut c_void) {
        // SAFETY: the process or the module is ending.
        unsafe { run_newest(&[handle.addr()]) };
    }

    let mut modules = MODULES.lock();
    modules.serial += 1;
    let handler = Handler { serial: modules.serial, destructor, object: object.expose_provenance() };
    let handle = if modules.by_handle.contains_key(&named) { named } else { caller };
    modules.by_handle.get_mut(&handle).expect("the caller is loaded").handlers.push(handler);
    drop(modules);
    // SAFETY: the stand-in may run at any time, and does not read through its argument.
    unsafe { __cxa_atexit(stand_in, ptr::without_provenance_mut(handle), handle) }
}

/// `__cxa_thread_atexit`, as the module `caller` calls it. `named` may be any address in a module.
///
/// The destructor runs when its thread ends, so it keeps the modules that it may need loaded until then.
pub unsafe extern "C" fn at_thread_exit(
    destructor: Destructor,
    object: *mut c_void,
    named: usize,
    caller: usize,
) -> c_int {
    struct Pending(Destructor, *mut c_void, #[expect(dead_code, reason = "held, not read")] Vec<KeepAlive>);

    unsafe extern "C" fn run(pending: *mut c_void) {
        // SAFETY: it is the box made below, and the destructor's module is still loaded.
        unsafe {
            let pending = Box::from_raw(pending.cast::<Pending>());
            let _call = epoch::pin();
            (pending.0)(pending.1);
        }
    }

    let keepers = [caller, named].map(|handle| Some(Arc::clone(&MODULES.lock().by_handle.get(&handle)?.keeper)));
    let kept = keepers.into_iter().flatten().map(|keeper| keeper(&[named as u64, destructor as usize as u64]));
    // A module that is already running its destructors will be gone before the thread is.
    let Some(kept) = kept.collect() else { return 0 };
    let pending = Box::into_raw(Box::new(Pending(destructor, object, kept)));
    // SAFETY: `run` takes this box. The last argument may be any address in the library that holds `run`.
    unsafe { __cxa_thread_atexit_impl(run, pending.cast(), (&raw const MODULES).addr()) }
}
