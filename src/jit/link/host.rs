//! The symbols that the host offers to JIT code.

#![expect(unsafe_code, reason = "calls into the dynamic linker")]

use std::collections::HashMap;
use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::jit::error::Error;
use crate::shared_library::SharedLibrary;

/// A library that the host has loaded for JIT code. It is never unloaded.
///
/// Its symbols join the process's, as under lli, so that libraries can use each other.
#[derive(Clone)]
pub struct HostLibrary {
    path: PathBuf,
    library: Arc<SharedLibrary>,
}

impl HostLibrary {
    /// # Safety
    ///
    /// The library's constructors must be safe to run.
    pub unsafe fn load(path: &Path) -> Result<Self, Error> {
        // SAFETY: the caller guarantees that the constructors are safe to run.
        match unsafe { SharedLibrary::open(path, libc::RTLD_LAZY | libc::RTLD_GLOBAL) } {
            Ok(library) => Ok(Self { path: path.to_owned(), library: Arc::new(library) }),
            Err(why) => Err(Error::Library { path: path.to_owned(), message: why.to_string() }),
        }
    }
}

#[derive(Clone, Default)]
pub struct Host {
    pub symbols: HashMap<String, u64>,
    pub libraries: Vec<HostLibrary>,
}

impl Host {
    pub fn find(&self, name: &str) -> Option<u64> {
        self.symbols.get(name).copied().or_else(|| {
            let name = CString::new(name).ok()?;
            // SAFETY: the name is a C string.
            let in_process = || NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
            // The `malloc` of a library's dependency may not be the host's, so only its own symbols come first.
            let address = self.libraries.iter().find_map(|it| it.library.own_symbol(&name)).or_else(in_process)?;
            Some(address.as_ptr().expose_provenance() as u64)
        })
    }

    /// Where `find` looks, in order.
    pub fn places(&self) -> impl Iterator<Item = String> {
        let libraries = self.libraries.iter().map(|library| library.path.display().to_string());
        ["the host symbols".to_owned()].into_iter().chain(libraries).chain(["the process".to_owned()])
    }
}
