//! What `jitsan/_native.py` calls.

#![expect(unsafe_code, reason = "called through ctypes")]

mod forks;

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::slice;

use jitsan::ffi::boundary;
use jitsan::ffi::mlir::{self, Handle, StringRef};
use jitsan::jit::Cache;

use self::forks::held_off;

#[unsafe(no_mangle)]
extern "C" fn jitsan_python_last_error() -> *const c_char {
    boundary::last_error()
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_python_mlir_version(version: &mut [u32; 3]) {
    let (major, minor, patch) = jitsan::jit::inkwell::support::get_llvm_version();
    *version = [major, minor, patch];
}

/// The engine is stored, and not returned, so that a `KeyboardInterrupt` cannot lose it.
#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_python_create_engine(
    engine: &mut Handle,
    name: StringRef,
    text: StringRef,
    level: c_int,
    is_tiered: bool,
    paths: *const StringRef,
    path_count: usize,
    cache: Option<&Cache>,
    is_unreadable: &mut bool,
) {
    // SAFETY: the package passes live strings and an array of this length. Its user vouches for the libraries.
    *engine = held_off(|| unsafe {
        mlir::create_from_text(
            [name, text],
            (level, is_tiered),
            slice::from_raw_parts(paths, path_count),
            cache,
            is_unreadable,
        )
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_python_destroy_engine(engine: Handle) {
    // SAFETY: nothing of the package's refers to the engine any more.
    held_off(|| unsafe { mlir::destroy(engine) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_python_lookup_packed(engine: Handle, function: StringRef) -> *mut c_void {
    // SAFETY: the package passes a live string.
    held_off(|| unsafe { mlir::lookup_packed(engine, function) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_python_register_symbol(engine: Handle, symbol: StringRef, address: *mut c_void) {
    // SAFETY: the package passes a live string, and its user vouches for the address.
    held_off(|| unsafe { mlir::register_symbol(engine, symbol, address) });
}

/// This and the next say whether they have succeeded, which MLIR's own functions do not.
#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_python_initialize(engine: Handle) -> bool {
    // SAFETY: the package's user has asked for the constructors to run.
    held_off(|| boundary::guard(|| unsafe { engine.initialize() })).is_ok()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_python_dump_to_object_file(engine: Handle, file: StringRef) -> bool {
    // SAFETY: the package passes a live string.
    held_off(|| boundary::guard(|| unsafe { engine.dump_to_object_file(file) })).is_ok()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_python_create_cache(folder: *const c_char, memory: usize, disk: u64) -> Option<Box<Cache>> {
    // SAFETY: the package passes a C string, or null.
    let folder = (!folder.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(folder) }.to_bytes()));
    let create = || match folder {
        Some(folder) => Cache::on_disk(folder, memory, disk).map_err(|why| why.to_string()),
        None => Ok(Cache::in_memory(memory)),
    };
    boundary::guard(create).ok().map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_python_cache_counts(cache: &Cache, counts: &mut [u64; 2]) {
    let stats = held_off(|| cache.stats());
    *counts = [stats.hits, stats.misses];
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_python_destroy_cache(_: Option<Box<Cache>>) {}
