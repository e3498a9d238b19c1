//! Shared libraries that have MLIR's init and destroy hooks.

#![expect(unsafe_code, reason = "calls into the dynamic linker, and runs the hooks")]

use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use super::sys::{self, StringRef};
use crate::elf::Header;
use crate::jit::{Error, Jit};
use crate::shared_library::{SharedLibrary, file_at, file_in_memory};

const INIT: &CStr = c"__mlir_execution_engine_init";
const DESTROY: &CStr = c"__mlir_execution_engine_destroy";

/// The async runtime's destroy hook ends it for the whole process, and its init hook does not bring it back. So each
/// engine gets a copy of its own of a library that has this symbol.
const ASYNC_RUNTIME: &CStr = c"mlirAsyncRuntimeCreateToken";

const ALREADY_LOADED: c_int = libc::RTLD_LAZY | libc::RTLD_NOLOAD;

/// A library whose init hook has run. Dropping this runs its destroy hook.
pub(super) struct Hooked {
    destroy: unsafe extern "C" fn(),
    _copy: Option<PrivateCopy>,
}

/// Offers a library's symbols to `jit`.
///
/// # Safety
///
/// As for [`Jit::load_library`], and its hooks must be safe to run.
pub(super) unsafe fn load(jit: &Jit, path: &Path) -> Result<Option<Hooked>, Error> {
    unsafe extern "C" fn collect(name: StringRef, address: *mut c_void, symbols: *mut c_void) {
        // SAFETY: the shim passes a live name, and the vector below.
        unsafe { (*symbols.cast::<Vec<(String, *mut c_void)>>()).push((name.text(), address)) };
    }

    // A bare name is looked for here first, as MLIR does, and then where the dynamic linker looks.
    let path = &if path.exists() { std::path::absolute(path).unwrap_or(path.to_owned()) } else { path.to_owned() };
    let failure = |why: io::Error| Error::Library { path: path.clone(), message: why.to_string() };
    // SAFETY: the caller guarantees that the library's constructors and hooks are safe to run. MLIR fixes the hooks'
    // types.
    unsafe {
        jit.load_library(path)?;
        let original = SharedLibrary::open(path, ALREADY_LOADED).map_err(failure)?;
        // The hooks may be those of a library that this one is linked with.
        let copy = match [ASYNC_RUNTIME, DESTROY].map(|name| original.symbol(name).map(file_of)) {
            [Some(runtime), Some(hooked)] if runtime == hooked => Some(PrivateCopy::load(&runtime).map_err(failure)?),
            _ => None,
        };
        let library = copy.as_ref().and_then(|copy| copy.library.as_ref()).unwrap_or(&original);
        let Some((init, destroy)) = library.symbol(INIT).zip(library.symbol(DESTROY)) else { return Ok(None) };
        let mut symbols = Vec::<(String, *mut c_void)>::new();
        sys::jitsan_mlir_init_library(init.as_ptr(), collect, (&raw mut symbols).cast());
        for (name, address) in symbols {
            // The copy's idea of where its own functions are has been bound to the original.
            let in_copy = || copy.as_ref().and_then(|_| library.symbol(&CString::new(name.as_str()).ok()?));
            let address = in_copy().map_or(address, NonNull::as_ptr);
            jit.define(name, address);
        }
        let destroy = std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn()>(destroy);
        Ok(Some(Hooked { destroy, _copy: copy }))
    }
}

impl Drop for Hooked {
    fn drop(&mut self) {
        // SAFETY: whoever loaded the library vouched for its hooks, and it is still loaded.
        unsafe { (self.destroy)() };
    }
}

/// The file that a library's symbol was loaded from.
fn file_of(symbol: NonNull<c_void>) -> PathBuf {
    // SAFETY: the name lives as long as the library.
    let name = file_at(symbol.as_ptr()).map_or(c"", |file| unsafe { CStr::from_ptr(file.dli_fname) });
    std::ffi::OsStr::from_bytes(name.to_bytes()).into()
}

/// One more instance of a library, with globals of its own.
struct PrivateCopy {
    /// These two are `None` only while the copy is being dropped.
    library: Option<SharedLibrary>,
    file: Option<File>,
    /// Debuggers open the file by this path.
    path: PathBuf,
}

impl PrivateCopy {
    /// # Safety
    ///
    /// The library's constructors and destructors must be safe to run.
    unsafe fn load(original: &Path) -> io::Result<Self> {
        let mut bytes = fs::read(original)?;
        allow_unloading(&mut bytes);
        let file = file_in_memory("mlir_async_runtime", &bytes)?;
        let path = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        // SAFETY: the caller guarantees that the constructors are safe to run.
        let library = unsafe { SharedLibrary::open(&path, libc::RTLD_LAZY)? };
        Ok(Self { library: Some(library), file: Some(file), path })
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        // SAFETY: the destroy hook has ended the copy's threads, and asking for what is loaded runs nothing.
        let lingers = unsafe {
            if let Some(library) = self.library.take() {
                library.close();
            }
            SharedLibrary::open(&self.path, ALREADY_LOADED).is_ok()
        };
        // The dynamic linker knows libraries by name, so the next copy must not get this one's.
        if lingers {
            std::mem::forget(self.file.take());
        }
    }
}

/// Clears `DF_1_NODELETE`, which LLVM sets in all its libraries.
fn allow_unloading(library: &mut [u8]) {
    const NODELETE: u8 = 0x8;
    let flags_at = |bytes: &[u8]| {
        let segments = Header::parse(bytes).ok()?.program_headers(LE, bytes).ok()?;
        let entries = segments.iter().find_map(|segment| segment.dynamic(LE, bytes).ok()?)?;
        let flags = entries.iter().find(|entry| entry.d_tag(LE) == elf::DT_FLAGS_1)?;
        Some((&raw const flags.d_val).addr() - bytes.as_ptr().addr())
    };
    if let Some(at) = flags_at(library) {
        library[at] &= !NODELETE;
    }
}
