//! The functions of `mlir-c/ExecutionEngine.h`. `build/mlir.rs` gives them MLIR's names.
//!
//! A handle is a number that is never issued twice, so a null or a destroyed one gives an error. MLIR's signatures have
//! no room for a reason, so it goes to standard error as MLIR's own do, and to `jitsan_last_error`.
//!
//! Each is as unsafe as MLIR's own: pointers that are not null must be what the header says.

#![expect(unsafe_code, reason = "called from C")]

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use parking_lot::Mutex;

use super::boundary;
use crate::Registry;
use crate::jit::{Builder, Cache, Error, Jit, OptLevel, inkwell};
pub use crate::mlir::sys::{LogicalResult, StringRef};
use crate::mlir::{C_INTERFACE, ExecutionEngine, count_engine, has_dump_folder};

/// `MlirExecutionEngine`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Handle(u64);

static ENGINES: Mutex<BTreeMap<u64, Arc<ExecutionEngine>>> = Mutex::new(BTreeMap::new());

#[derive(Debug, thiserror::Error)]
pub enum CallError {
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

    pub unsafe fn initialize(self) -> Result<(), CallError> {
        // SAFETY: the caller has asked for the constructors to run.
        Ok(unsafe { self.engine()?.initialize() }?)
    }

    pub unsafe fn dump_to_object_file(self, file: StringRef) -> Result<(), CallError> {
        // SAFETY: the caller's string is alive.
        Ok(self.engine()?.dump_to_object_file(unsafe { path(file) }?)?)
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
        // SAFETY: the caller guarantees that the module and the paths are alive, and that the libraries are safe to
        // load.
        unsafe {
            let paths = array(paths, path_count)?;
            admit(ExecutionEngine::from_raw(module, options(level)?)?, paths)
        }
    });
    Handle(created.unwrap_or(0))
}

/// `jitsan_mlir_options` in `jitsan.h`.
#[repr(C)]
pub struct Options {
    level: c_int,
    cpu: *const c_char,
    features: *const c_char,
    tells_debuggers: bool,
    path_count: c_int,
    paths: *const StringRef,
}

/// A failure's reason goes only to `jitsan_last_error`.
unsafe fn create_with(
    module: *mut c_void,
    given: *const Options,
    compile: impl FnOnce(NonNull<c_void>, Builder) -> Result<ExecutionEngine, Error>,
) -> Handle {
    // SAFETY: the caller guarantees that all of the options are alive, and that the libraries are safe to load.
    let created = boundary::guard(|| unsafe {
        let module = NonNull::new(module).ok_or(CallError::Null("the module"))?;
        let given = given.as_ref().ok_or(CallError::Null("the pointer to the options"))?;
        let text = |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy());
        let options = options(given.level)?
            .cpu(text(given.cpu).unwrap_or("native".into()))
            .features(text(given.features).unwrap_or_default())
            .registry(if given.tells_debuggers { Registry::global() } else { Registry::detached() });
        admit(compile(module, options)?, array(given.paths, given.path_count)?)
    });
    Handle(created.unwrap_or(0))
}

unsafe fn from_ir(module: NonNull<c_void>, options: Builder) -> Result<ExecutionEngine, Error> {
    // SAFETY: the caller guarantees that the module is alive. It is only borrowed.
    ExecutionEngine::from_ir(
        &ManuallyDrop::new(unsafe { inkwell::module::Module::new(module.as_ptr().cast()) }),
        options,
    )
}

/// `jitsan_mlir_engine_from_ir` in `jitsan.h`.
pub unsafe fn create_from_ir(module: *mut c_void, given: *const Options) -> Handle {
    // SAFETY: the caller vouches for the module and the options.
    unsafe { create_with(module, given, |module, options| from_ir(module, options.passes(""))) }
}

/// `jitsan_mlir_tiered_engine_from_ir` in `jitsan.h`.
pub unsafe fn create_tiered_from_ir(module: *mut c_void, given: *const Options) -> Handle {
    // SAFETY: the caller vouches for the module and the options.
    unsafe { create_with(module, given, |module, options| from_ir(module, options.tiered(true))) }
}

/// `jitsan_mlir_tiered_engine` in `jitsan.h`.
pub unsafe fn create_tiered(module: *mut c_void, given: *const Options) -> Handle {
    // SAFETY: the caller vouches for the module and the options.
    unsafe { create_with(module, given, |module, options| ExecutionEngine::from_raw(module, options.tiered(true))) }
}

/// For the Python package. A failure's reason goes only to `last_error`, and `is_unreadable` says if it lies in parsing.
pub unsafe fn create_from_text(
    [module, text]: [StringRef; 2],
    (level, is_tiered): (c_int, bool),
    paths: &[StringRef],
    cache: Option<&Cache>,
    is_unreadable: &mut bool,
) -> Handle {
    // SAFETY: the caller guarantees that the strings are alive, and that the libraries are safe to load.
    let created = boundary::guard(|| unsafe {
        let options = cache.cloned().into_iter().fold(options(level)?.tiered(is_tiered), Builder::cache);
        admit(
            ExecutionEngine::from_text(name(module)?, text.bytes().ok_or(CallError::Null("the text"))?, options)?,
            paths,
        )
    });
    *is_unreadable = matches!(created, Err(CallError::Engine(Error::Parse { .. })));
    Handle(created.unwrap_or(0))
}

fn options(level: c_int) -> Result<Builder, CallError> {
    let known = usize::try_from(level).ok().and_then(|level| OptLevel::ALL.get(level));
    let level = known.ok_or_else(|| CallError::Other(format!("the optimisation level is {level}, not 0 to 3")))?;
    Ok(Jit::builder().opt_level(*level).jitdump(has_dump_folder()))
}

unsafe fn array<'a>(paths: *const StringRef, count: c_int) -> Result<&'a [StringRef], CallError> {
    match count {
        0 => Ok(&[]),
        ..0 => Err(CallError::Other(format!("the number of paths is {count}"))),
        _ if paths.is_null() => Err(CallError::Null("the array of paths")),
        // SAFETY: the caller's array is this long.
        _ => Ok(unsafe { std::slice::from_raw_parts(paths, count as usize) }),
    }
}

/// Loads an engine's libraries, and gives it its number.
unsafe fn admit(engine: ExecutionEngine, paths: &[StringRef]) -> Result<u64, CallError> {
    for &library in paths {
        // SAFETY: the caller guarantees that the path is alive, and that the library is safe to load.
        unsafe {
            let library = path(library)?;
            // MLIR goes on without a library that it cannot load, and callers list more than they need.
            guard("Create", || Ok(engine.load_library(library)?));
        }
    }
    let number = count_engine();
    ENGINES.lock().insert(number, Arc::new(engine));
    Ok(number)
}

#[unsafe(export_name = "jitsanExecutionEngineInitialize")]
pub unsafe extern "C" fn initialize(engine: Handle) {
    // SAFETY: the caller has asked for the constructors to run.
    guard("Initialize", || unsafe { engine.initialize() });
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
    guard("DumpToObjectFile", || unsafe { engine.dump_to_object_file(file) });
}
