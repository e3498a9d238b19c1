//! Has Python refuse to import MLIR's bindings if this library has been preloaded.
//!
//! The library brings libMLIR.so with it, whose symbols then take the place of those of the bindings' own MLIR. The two
//! crash or spin as soon as the bindings are imported. Python programs that import no bindings are left alone.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use libloading::os::unix::Library;

type Object = *mut c_void;
type AuditHook = unsafe extern "C" fn(*const c_char, Object, *mut c_void) -> c_int;

const REFUSAL: &CStr = c"libjitsan.so is in LD_PRELOAD, and its MLIR would clash with that of these bindings. Take it \
    out, install jitsan's Python package, and use `from jitsan import ExecutionEngine` in place of MLIR's.";

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = add_hook;

/// # Safety
///
/// If the process has such a symbol, `T` must be the type of its address.
unsafe fn python<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the caller vouches for the type.
    unsafe { Library::this().get::<T>(name) }.ok().map(|symbol| *symbol)
}

extern "C" fn add_hook() {
    if std::env::var_os("LD_PRELOAD").is_some_and(|list| list.to_string_lossy().contains("libjitsan.so")) {
        // SAFETY: that is the function's type, and it may be called before Python has been initialised.
        unsafe {
            if let Some(add) = python::<unsafe extern "C" fn(AuditHook, *mut c_void) -> c_int>(c"PySys_AddAuditHook") {
                add(audit, ptr::null_mut());
            }
        }
    }
}

unsafe extern "C" fn audit(event: *const c_char, arguments: Object, _: *mut c_void) -> c_int {
    // SAFETY: Python passes a C string, and holds the GIL.
    let is_refused = unsafe { CStr::from_ptr(event) == c"import" && refuse_bindings(arguments).is_some() };
    if is_refused { -1 } else { 0 }
}

/// Raises `ImportError` if the module that is being imported holds MLIR's native libraries.
///
/// # Safety
///
/// `arguments` are those of the event `import`, and this thread holds the GIL.
unsafe fn refuse_bindings(arguments: Object) -> Option<()> {
    // SAFETY: those are the types of the four symbols, and the first argument is the module's name.
    unsafe {
        let item = python::<unsafe extern "C" fn(Object, isize) -> Object>(c"PyTuple_GetItem")?;
        let as_text = python::<unsafe extern "C" fn(Object) -> *const c_char>(c"PyUnicode_AsUTF8")?;
        let raise = python::<unsafe extern "C" fn(Object, *const c_char)>(c"PyErr_SetString")?;
        let import_error = python::<*const Object>(c"PyExc_ImportError")?;
        let name = as_text(item(arguments, 0));
        // A name that is not UTF-8 has raised an error of its own.
        if !name.is_null() {
            CStr::from_ptr(name).to_string_lossy().find("._mlir_libs")?;
            raise(*import_error, REFUSAL.as_ptr());
        }
        Some(())
    }
}
