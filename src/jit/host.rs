//! The symbols that the host offers to JIT code.

#![expect(unsafe_code, reason = "calls into the dynamic linker")]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};

use super::error::Error;

/// A shared library. It is never unloaded, since threads that it has started may outlive the JIT.
///
/// Its symbols join the process's, as under lli, so that libraries can use each other.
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
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL);
            if handle.is_null() {
                return Err(failure(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()));
            }
            Ok(Self { path: path.to_owned(), handle: handle.expose_provenance() })
        }
    }

    /// What the library itself defines. `dlsym` also searches its dependencies, and their `malloc` may not be the host's.
    fn find(&self, name: &CStr) -> Option<NonNull<c_void>> {
        const RTLD_DL_LINKMAP: libc::c_int = 2;
        let handle: *mut c_void = ptr::with_exposed_provenance_mut(self.handle);
        let (mut own, mut home) = (ptr::null_mut::<c_void>(), ptr::null_mut());
        // SAFETY: the handle stays open, and each call writes one pointer or one `Dl_info`.
        unsafe {
            let address = NonNull::new(libc::dlsym(handle, name.as_ptr()))?;
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut own).cast());
            libc::dladdr1(address.as_ptr(), MaybeUninit::uninit().as_mut_ptr(), &raw mut home, RTLD_DL_LINKMAP);
            (own == home).then_some(address)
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
            // SAFETY: the name is a C string.
            let in_process = || NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
            let address = self.libraries.iter().find_map(|library| library.find(&name)).or_else(in_process)?;
            Some(address.as_ptr().expose_provenance() as u64)
        })
    }

    /// Where `find` looks, in order.
    pub fn places(&self) -> impl Iterator<Item = String> {
        let libraries = self.libraries.iter().map(|library| library.path.display().to_string());
        ["the host symbols".to_owned()].into_iter().chain(libraries).chain(["the process".to_owned()])
    }
}
