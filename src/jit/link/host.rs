//! The symbols that the host offers to JIT code.

#![expect(unsafe_code, reason = "calls into the dynamic linker")]

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use super::arch::runtime;
use super::inquiry::{Inquiry, Resolver};
use crate::jit::error::Error;
use crate::jit::run::support::{self, Rank};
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

    /// The address of `name`, for the host itself.
    #[cfg(feature = "_mlir")]
    pub fn find(&self, name: &str) -> Option<u64> {
        let inquiry = Inquiry::default();
        self.resolve(name, None, &inquiry).or_else(|| inquiry.ask().then(|| self.resolve(name, None, &inquiry))?)
    }

    /// The address of `name`, for a module that has this `__dso_handle`.
    ///
    /// It gives `None` too if the resolver has yet to be asked, and notes the question in `inquiry`.
    pub fn resolve(&self, name: &str, handle: Option<u64>, inquiry: &Inquiry) -> Option<u64> {
        if let Some(&address) = self.symbols.get(name) {
            return Some(address);
        }
        if let Some(resolver) = &self.resolver
            && let Some(address) = inquiry.answer(resolver, name)?
        {
            return Some(address);
        }
        let (c_name, exposed) =
            (CString::new(name).ok()?, |it: NonNull<c_void>| it.as_ptr().expose_provenance() as u64);
        // The `malloc` of a library's dependency may not be the host's, so only its own symbols come first.
        let in_libraries = self.libraries.iter().find_map(|it| it.library.own_symbol(&c_name)).map(exposed);
        if in_libraries.is_some() || !self.searches_process {
            return in_libraries;
        }
        // SAFETY: the name is a C string.
        let in_process = || NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, c_name.as_ptr()) }).map(exposed);
        support::find(name, Rank::Last, handle)
            .or_else(in_process)
            .or_else(|| tls::bridge(name))
            .or_else(|| runtime::find(name))
    }

    /// Where `resolve` looks, in order.
    pub fn places(&self) -> impl Iterator<Item = String> {
        let resolver = self.resolver.as_ref().map(|_| "the resolver".to_owned());
        let libraries = self.libraries.iter().map(|library| library.path.display().to_string());
        let process = self.searches_process.then(|| "the process".to_owned());
        ["the host symbols".to_owned()].into_iter().chain(resolver).chain(libraries).chain(process)
    }
}
