//! Shared libraries, which the registry, the JIT layer and the MLIR engine all load.

#![expect(unsafe_code, reason = "calls into the dynamic linker")]
#![allow(dead_code, reason = "each feature uses a part")]

use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::path::Path;
use std::ptr::{self, NonNull};

use libloading::os::unix::Library;
use nix::sys::memfd::{MFdFlags, memfd_create};

/// The public start of the dynamic linker's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    bias: usize,
    /// Debuggers read the library's path from here.
    pub path: *mut c_char,
}

/// A loaded library. Dropping it leaves the library loaded, since threads that it has started may still run in it.
pub struct SharedLibrary {
    library: ManuallyDrop<Library>,
    link_map: *mut LinkMap,
}

// SAFETY: a library and its link map belong to no thread, and this type only compares and hands out the pointer.
unsafe impl Send for SharedLibrary {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedLibrary {}

impl SharedLibrary {
    /// Calls `dlopen` with these flags.
    ///
    /// # Safety
    ///
    /// The library's constructors must be safe to run.
    pub unsafe fn open(path: &Path, flags: c_int) -> io::Result<Self> {
        // SAFETY: the caller guarantees that the constructors are safe to run.
        let opened = unsafe { Library::open(Some(path), flags) };
        // The source of libloading's error is the dynamic linker's own message.
        let handle = opened.map_err(|error| io::Error::other(error.source().unwrap_or(&error).to_string()))?.into_raw();
        let mut link_map: *mut LinkMap = ptr::null_mut();
        // SAFETY: the handle has just come from `into_raw`, and this request writes one pointer.
        let library = unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            Library::from_raw(handle)
        };
        Ok(Self { library: ManuallyDrop::new(library), link_map })
    }

    /// The dynamic linker's record of the library, which lasts as long as the library is loaded.
    pub fn link_map(&self) -> *mut LinkMap {
        self.link_map
    }

    /// Looks `name` up in the library and in the libraries that it is linked with.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: every symbol's address is a valid raw pointer, and nothing is read through it.
        NonNull::new(unsafe { self.library.get::<*mut c_void>(name) }.ok()?.into_raw())
    }

    /// Looks `name` up in the library alone.
    pub fn own_symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        const RTLD_DL_LINKMAP: c_int = 2;
        let (address, mut home) = (self.symbol(name)?, ptr::null_mut());
        // SAFETY: this request writes one `Dl_info` and one pointer.
        unsafe { libc::dladdr1(address.as_ptr(), MaybeUninit::uninit().as_mut_ptr(), &raw mut home, RTLD_DL_LINKMAP) };
        (home == self.link_map.cast()).then_some(address)
    }

    /// Calls `dlclose`.
    ///
    /// # Safety
    ///
    /// Nothing may use the library afterwards, and its destructors must be safe to run.
    pub unsafe fn close(self) {
        drop(ManuallyDrop::into_inner(self.library));
    }
}

/// The dynamic linker's record of the file that `address` lies in.
pub fn file_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: any address may be asked about, and `found` is filled in on success.
    unsafe { (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| found.assume_init()) }
}

pub fn are_in_one_file(one: *const c_void, other: *const c_void) -> bool {
    file_at(one).zip(file_at(other)).is_some_and(|(one, other)| one.dli_fbase == other.dli_fbase)
}

/// Whether `address` lies in the program's executable, and not in a library.
pub fn is_in_executable(address: *const c_void) -> bool {
    // SAFETY: it only reads the auxiliary vector.
    are_in_one_file(address, ptr::without_provenance(unsafe { libc::getauxval(libc::AT_PHDR) } as usize))
}

/// Keeps the library that this crate is a part of, if any, from being unloaded.
pub fn stay_loaded() {
    let here = stay_loaded as *const c_void;
    if let Some(library) = file_at(here).filter(|_| !is_in_executable(here)) {
        // SAFETY: the name is the dynamic linker's own, and opening what is loaded already runs nothing.
        unsafe { libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

/// A file that exists only in memory. The dynamic linker and debuggers can open it through `/proc`.
pub fn file_in_memory(name: &str, contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
    file.write_all(contents).map(|()| file)
}
