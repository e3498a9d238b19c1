//! A module's constructors and destructors, and the part of the C runtime that goes with them.

#![expect(unsafe_code, reason = "runs JIT code")]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, ReentrantMutex};

use super::tls;
use crate::arch;
use crate::jit::source::object::Table;

/// The C library passes constructors `argc`, `argv` and `envp`. Ours get an empty list for both.
type Procedure = unsafe extern "C-unwind" fn(c_int, &'static usize, &'static usize);
type Destructor = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(destructor: Destructor, object: *mut c_void, handle: *mut c_void) -> c_int;
    fn __cxa_finalize(handle: *mut c_void);
    fn __cxa_thread_atexit_impl(destructor: Destructor, object: *mut c_void, handle: *mut c_void) -> c_int;
}

/// The names that the linker, or the module's copy of [`stub`], stands for.
pub const SELF_DEFINED: [&str; 3] = ["_GLOBAL_OFFSET_TABLE_", "__dso_handle", "atexit"];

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

type KeepAlive = dyn Send + Sync;

/// The loaded modules, by `__dso_handle`.
static MODULES: Mutex<BTreeMap<usize, Weak<KeepAlive>>> = Mutex::new(BTreeMap::new());

/// A thread-local variable's destructor runs when its thread ends, so it keeps its module loaded until then.
unsafe extern "C" fn thread_atexit(destructor: Destructor, object: *mut c_void, handle: *mut c_void) -> c_int {
    struct Pending(Destructor, *mut c_void, #[expect(dead_code, reason = "held, not read")] Arc<KeepAlive>);

    unsafe extern "C" fn run(pending: *mut c_void) {
        // SAFETY: it is the box made below, and the destructor's module is still loaded.
        unsafe {
            let pending = Box::from_raw(pending.cast::<Pending>());
            (pending.0)(pending.1);
        }
    }

    // A module that is already running its destructors will be gone before the thread is.
    let Some(owner) = MODULES.lock().get(&handle.addr()).and_then(Weak::upgrade) else { return 0 };
    let pending = Box::into_raw(Box::new(Pending(destructor, object, owner)));
    // SAFETY: `run` takes this box. The last argument may be any address in the library that holds `run`.
    unsafe { __cxa_thread_atexit_impl(run, pending.cast(), (&raw const MODULES).cast_mut().cast()) }
}

/// Dropping it runs the destructors, so the code must still be loaded then.
pub struct Lifetime {
    handle: usize,
    constructors: Vec<Procedure>,
    destructors: Vec<Procedure>,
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
    pub unsafe fn new(handle: u64, mut tables: Vec<Table>, addresses: &[u64]) -> Self {
        tables.sort_by_key(|table| table.priority);
        let (mut constructors, mut destructors) = (Vec::new(), Vec::new());
        for table in tables {
            let start = ptr::with_exposed_provenance::<Option<Procedure>>(addresses[table.section] as usize);
            let index = |step: usize| if table.reversed { table.length - 1 - step } else { step };
            // SAFETY: the section is this long, and any bits make an optional function pointer.
            let procedures = (0..table.length).filter_map(|step| unsafe { start.add(index(step)).read_unaligned() });
            if table.is_constructors { &mut constructors } else { &mut destructors }.extend(procedures);
        }
        destructors.reverse();
        Self {
            handle: handle as usize,
            constructors,
            destructors,
            running: Default::default(),
            started: false.into(),
            finished: false.into(),
            destroyed: false.into(),
        }
    }

    /// Says what to keep alive for this module's thread-local destructors.
    pub fn set_owner(&self, owner: Weak<KeepAlive>) {
        MODULES.lock().insert(self.handle, owner);
    }

    pub fn is_initialized(&self) -> bool {
        self.finished.load(Ordering::Acquire)
    }

    /// Runs the constructors, unless that has been done. Other threads wait until they have finished.
    ///
    /// # Safety
    ///
    /// The constructors, and later the destructors, must be safe to run.
    pub unsafe fn initialize(&self) {
        struct Running<'a>(&'a Cell<bool>);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.set(false);
            }
        }

        let running = self.running.lock();
        if self.started.swap(true, Ordering::AcqRel) {
            return assert!(running.get() || self.is_initialized(), "one of this module's constructors has unwound");
        }
        running.set(true);
        let _running = Running(&running);
        // SAFETY: the caller guarantees that the constructors are safe to run.
        self.constructors.iter().for_each(|constructor| unsafe { constructor(0, &0, &0) });
        self.finished.store(true, Ordering::Release);
    }

    /// Runs the `atexit` handlers and the destructors, each once.
    ///
    /// # Safety
    ///
    /// The module's code must not rely on its globals from now on.
    pub unsafe fn finalize(&self) {
        let handle = ptr::without_provenance_mut(self.handle);
        // SAFETY: handlers exist only if JIT code has run, and whoever ran it vouched for them and for the destructors.
        unsafe {
            // As when a program exits: handlers, then destructors, then any handlers that those have added.
            __cxa_finalize(handle);
            // A constructor that is still running has called `exit`.
            let constructed = self.is_initialized() || self.running.try_lock().is_some_and(|running| running.get());
            if constructed && !self.destructors.is_empty() && !self.destroyed.swap(true, Ordering::AcqRel) {
                self.destructors.iter().for_each(|destructor| destructor(0, &0, &0));
                __cxa_finalize(handle);
            }
        }
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        // SAFETY: no handle is left to call the module through.
        unsafe { self.finalize() };
        MODULES.lock().remove(&self.handle);
    }
}
