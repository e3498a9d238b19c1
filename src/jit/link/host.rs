//! The symbols that the host offers to JIT code.

#![expect(unsafe_code, reason = "calls into the dynamic linker")]

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::jit::error::Error;
use crate::jit::run::tls;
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

pub type Resolver = dyn Fn(&str) -> Option<NonNull<c_void>> + Send + Sync;

#[derive(Clone)]
pub struct Host {
    pub symbols: HashMap<String, u64>,
    pub resolver: Option<Arc<Resolver>>,
    pub libraries: Vec<HostLibrary>,
    searches_process: bool,
}

impl Host {
    pub fn new(searches_process: bool) -> Self {
        Self { symbols: HashMap::new(), resolver: None, libraries: Vec::new(), searches_process }
    }

    pub fn find(&self, name: &str) -> Option<u64> {
        let loaded = || {
            let name = CString::new(name).ok()?;
            // SAFETY: the name is a C string.
            let in_process = || NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
            // The `malloc` of a library's dependency may not be the host's, so only its own symbols come first.
            let in_libraries = self.libraries.iter().find_map(|it| it.library.own_symbol(&name));
            in_libraries.or_else(|| self.searches_process.then(in_process)?)
        };
        self.symbols.get(name).copied().or_else(|| {
            let address = self.resolver.as_ref().and_then(|resolver| resolver(name)).or_else(loaded)?;
            Some(address.as_ptr().expose_provenance() as u64)
        })
    }

    /// As `find`, for a name in an object, which may also stand for one of the process's thread-local variables.
    pub fn resolve(&self, name: &str) -> Option<u64> {
        self.find(name).or_else(|| self.searches_process.then(|| tls::bridge(name))?)
    }

    /// Where `find` looks, in order.
    pub fn places(&self) -> impl Iterator<Item = String> {
        let resolver = self.resolver.as_ref().map(|_| "the resolver".to_owned());
        let libraries = self.libraries.iter().map(|library| library.path.display().to_string());
        let process = self.searches_process.then(|| "the process".to_owned());
        ["the host symbols".to_owned()].into_iter().chain(resolver).chain(libraries).chain(process)
    }
}
