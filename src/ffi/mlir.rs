//! The functions of `mlir-c/ExecutionEngine.h`. `build/mlir.rs` gives them MLIR's names.
//!
//! A handle is a number that is never issued twice, so a null or a destroyed one gives an error. MLIR's signatures have
//! no room for a reason, so it goes to standard error as MLIR's own do, and to `jitsan_last_error`.
//!
//! Each is as unsafe as MLIR's own: pointers that are not null must be what the header says.

#![expect(unsafe_code, reason = "called from C")]

use std::collections::BTreeMap;
use std::ffi::{OsStr, c_int, c_void};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use parking_lot::Mutex;

use super::boundary;
use crate::jit::{Error, Jit, OptLevel};
pub use crate::mlir::sys::{LogicalResult, StringRef};
use crate::mlir::{C_INTERFACE, ExecutionEngine, count_engine};

/// `MlirExecutionEngine`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Handle(u64);

static ENGINES: Mutex<BTreeMap<u64, Arc<ExecutionEngine>>> = Mutex::new(BTreeMap::new());

#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("{0} is null")]
    Null(&'static str),
    #[error("the engine has been destroyed, or was not made by jitsan")]
    Stale,
    #[error("{0}")]
    Other(String),
    #[error(transparent)]
    Engine(#[from] Error),
}

impl boundary::BoundaryError for CallError {
    fn from_panic(message: String) -> Self {
        Self::Other(message)
    }
}

fn guard<T>(function: &str, body: impl FnOnce() -> Result<T, CallError>) -> Option<T> {
    let result = boundary::guard(body).inspect_err(|failure| {
        // Asking for a name is how callers find out whether it is there.
        if !matches!(failure, CallError::Engine(Error::NotFound { .. })) {
            let _ = writeln!(io::stderr(), "jitsan: mlirExecutionEngine{function}: {failure}");
        }
    });
    result.ok()
}

impl Handle {
    fn find<T>(self, take: impl FnOnce(&mut BTreeMap<u64, Arc<ExecutionEngine>>) -> Option<T>) -> Result<T, CallError> {
        take(&mut ENGINES.lock()).ok_or(if self.0 == 0 { CallError::Null("the engine") } else { CallError::Stale })
    }

    fn engine(self) -> Result<Arc<ExecutionEngine>, CallError> {
        self.find(|engines| engines.get(&self.0).cloned())
    }

    /// Whoever has an address may call it, so as in MLIR the destructors are now to run, constructors or no.
    unsafe fn look_up<T>(self, find: impl FnOnce(&ExecutionEngine) -> Result<T, CallError>) -> Result<T, CallError> {
        let engine = self.engine()?;
        // SAFETY: the caller expects MLIR's behaviour, and a lookup that succeeds has linked the module.
        find(&engine).inspect(|_| unsafe { engine.owe_destructors() })
    }
}

unsafe fn path<'a>(path: StringRef) -> Result<&'a OsStr, CallError> {
    // SAFETY: the caller's string is alive.
    unsafe { path.bytes() }.map(OsStr::from_bytes).ok_or(CallError::Null("a path"))
}

unsafe fn name<'a>(name: StringRef) -> Result<&'a str, CallError> {
    // SAFETY: the caller's string is alive.
    let bytes = unsafe { name.bytes() }.ok_or(CallError::Null("the name"))?;
    str::from_utf8(bytes).map_err(|_| CallError::Other("the name is not UTF-8".to_owned()))
}

/// The object is always kept and always position-independent, so the last two arguments change nothing.
#[unsafe(export_name = "jitsanExecutionEngineCreate")]
pub unsafe extern "C" fn create(
    module: *mut c_void,
    level: c_int,
    path_count: c_int,
    paths: *const StringRef,
    _dump: bool,
    _pic: bool,
) -> Handle {
    let created = guard("Create", || {
        let module = NonNull::new(module).ok_or(CallError::Null("the module"))?;
        let levels = [OptLevel::O0, OptLevel::O1, OptLevel::O2, OptLevel::O3];
        let level = *usize::try_from(level)
            .ok()
            .and_then(|level| levels.get(level))
            .ok_or_else(|| CallError::Other(format!("the optimisation level is {level}, not 0 to 3")))?;
        let paths = match path_count {
            0 => &[],
            ..0 => return Err(CallError::Other(format!("the number of paths is {path_count}"))),
            _ if paths.is_null() => return Err(CallError::Null("the array of paths")),
            // SAFETY: the caller's array is this long.
            _ => unsafe { std::slice::from_raw_parts(paths, path_count as usize) },
        };
        // SAFETY: the caller guarantees that the module and the paths are alive, and that the libraries are safe to
        // load.
        unsafe {
            let engine = ExecutionEngine::from_raw(module, Jit::builder().opt_level(level))?;
            for &library in paths {
                let library = path(library)?;
                // MLIR goes on without a library that it cannot load, and callers list more than they need.
                guard("Create", || Ok(engine.load_library(library)?));
            }
            let number = count_engine();
            ENGINES.lock().insert(number, Arc::new(engine));
            Ok(number)
        }
    });
    Handle(created.unwrap_or(0))
}

#[unsafe(export_name = "jitsanExecutionEngineInitialize")]
pub unsafe extern "C" fn initialize(engine: Handle) {
    // SAFETY: the caller has asked for the constructors to run.
    guard("Initialize", || Ok(unsafe { engine.engine()?.initialize() }?));
}

/// An invocation that is under way on another thread keeps the engine until it returns.
#[unsafe(export_name = "jitsanExecutionEngineDestroy")]
pub unsafe extern "C" fn destroy(engine: Handle) {
    // As with MLIR's, and with `free`, null is allowed.
    if engine.0 != 0 {
        guard("Destroy", || engine.find(|engines| engines.remove(&engine.0)).map(drop));
    }
}

/// The function itself runs outside the guard, so that the caller's own exceptions pass through, as they do in MLIR's.
#[unsafe(export_name = "jitsanExecutionEngineInvokePacked")]
pub unsafe extern "C-unwind" fn invoke_packed(
    engine: Handle,
    function: StringRef,
    arguments: *mut *mut c_void,
) -> LogicalResult {
    // SAFETY: the caller guarantees that the name is alive, and that the constructors and the call are safe to run.
    unsafe {
        let found = guard("InvokePacked", || {
            let (engine, name) = (engine.engine()?, name(function)?);
            let function = engine.lookup_packed(&format!("{C_INTERFACE}{name}"))?;
            if arguments.is_null() && engine.lowered_types(name).is_ok_and(|types| types[0] != "void ()") {
                return Err(CallError::Null("the array of arguments"));
            }
            engine.initialize()?;
            Ok((engine, function))
        });
        LogicalResult(found.map(|(_alive, function)| function(arguments)).is_some().into())
    }
}

#[unsafe(export_name = "jitsanExecutionEngineLookupPacked")]
pub unsafe extern "C" fn lookup_packed(engine: Handle, function: StringRef) -> *mut c_void {
    // SAFETY: the caller's string is alive.
    let found = guard("LookupPacked", || unsafe { engine.look_up(|it| Ok(it.lookup_packed(name(function)?)?)) });
    found.map_or(ptr::null_mut(), |function| function as *mut c_void)
}

#[unsafe(export_name = "jitsanExecutionEngineLookup")]
pub unsafe extern "C" fn lookup(engine: Handle, symbol: StringRef) -> *mut c_void {
    // SAFETY: the caller's string is alive.
    let found = guard("Lookup", || unsafe { engine.look_up(|it| Ok(it.lookup(name(symbol)?)?)) });
    found.map_or(ptr::null_mut(), NonNull::as_ptr)
}

#[unsafe(export_name = "jitsanExecutionEngineRegisterSymbol")]
pub unsafe extern "C" fn register_symbol(engine: Handle, symbol: StringRef, address: *mut c_void) {
    guard("RegisterSymbol", || {
        let address = NonNull::new(address).ok_or(CallError::Null("the address"))?;
        // SAFETY: the caller guarantees that the name is alive, and that the address is what the module takes it for.
        unsafe { engine.engine()?.register_symbol(name(symbol)?, address.as_ptr()) };
        Ok(())
    });
}

#[unsafe(export_name = "jitsanExecutionEngineDumpToObjectFile")]
pub unsafe extern "C" fn dump_to_object_file(engine: Handle, file: StringRef) {
    // SAFETY: the caller's string is alive.
    guard("DumpToObjectFile", || Ok(engine.engine()?.dump_to_object_file(unsafe { path(file) }?)?));
}
