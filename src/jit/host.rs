//! The symbols that the host offers to JIT code.

#![expect(unsafe_code, reason = "calls into the dynamic linker")]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::error::Error;

/// A shared library. It is never unloaded, since threads that it has started may outlive the JIT.
#[derive(Clone)]
pub(super) struct Library {
    path: PathBuf,
    handle: usize,
}

impl Library {
    /// # Safety
    ///
    /// This runs the library's constructors.
    pub unsafe fn load(path: &Path) -> Result<Self, Error> {
        let failure = |message: String| Error::Library { path: path.to_owned(), message };
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| failure(error.to_string()))?;
        // SAFETY: the caller vouches for the library, and `dlerror` has a message after a failure.
        unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if handle.is_null() {
                return Err(failure(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()));
            }
            Ok(Self { path: path.to_owned(), handle: handle.expose_provenance() })
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Host {
    pub symbols: HashMap<String, u64>,
    pub libraries: Vec<Library>,
}

impl Host {
    pub fn find(&self, name: &str) -> Option<u64> {
        self.symbols.get(name).copied().or_else(|| {
            let name = CString::new(name).ok()?;
            let libraries = self.libraries.iter().map(|library| std::ptr::with_exposed_provenance_mut(library.handle));
            // SAFETY: the handles stay open, and the name is a C string.
            let look_in =
                |handle: *mut c_void| unsafe { libc::dlsym(handle, name.as_ptr()) }.expose_provenance() as u64;
            libraries.chain([libc::RTLD_DEFAULT]).map(look_in).find(|&address| address != 0)
        })
    }

    /// Where `find` looks, in order.
    pub fn places(&self) -> impl Iterator<Item = String> {
        let libraries = self.libraries.iter().map(|library| library.path.display().to_string());
        ["the host symbols".to_owned()].into_iter().chain(libraries).chain(["the process".to_owned()])
    }
}
