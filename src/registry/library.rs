//! Loads the small library that holds our descriptor and hook.

#![expect(unsafe_code, reason = "calls into the dynamic linker")]
#![cfg_attr(target_feature = "crt-static", allow(dead_code, reason = "a static executable has the symbols linked in"))]

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

use super::{executable, on_disk};
use crate::shared_library::{SharedLibrary, file_in_memory};

const WITH_LOCAL_DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/own_local.so"));
const WITH_GLOBAL_DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/own_global.so"));

/// Process ids have seven digits at most. Shorter ones are padded with slashes, so that a child's fits in its place.
const PID_AT: usize = "/proc/".len();
const PID_WIDTH: usize = 7;

/// The dynamic linker's own copy of the path of a library in memory, which is where debuggers get it from.
static PATH: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

/// A loaded copy of `own_symbols.c`.
pub(super) struct OwnLibrary {
    library: SharedLibrary,
    /// The file that it has been loaded from, if that is in memory.
    file: Option<File>,
}

impl OwnLibrary {
    /// Loads it from disk and then from memory, for as long as the caller asks for another. `bound` is the descriptor
    /// of another JIT in the program, or null.
    pub fn copies(bound: *const c_void) -> impl Iterator<Item = Self> {
        let bytes =
            if executable::has_global_descriptor(bound) { WITH_LOCAL_DESCRIPTOR } else { WITH_GLOBAL_DESCRIPTOR };
        [Self::from_disk, Self::from_memory].into_iter().filter_map(move |load| load(bytes))
    }

    fn from_disk(bytes: &[u8]) -> Option<Self> {
        Self::open(&on_disk::copy_of(bytes)?, None)
    }

    fn from_memory(bytes: &[u8]) -> Option<Self> {
        let file = file_in_memory("jitsan", bytes).ok()?;
        // Debuggers open this path too, so it must not say `self`, and the file must stay open.
        let path = format!("/proc/{:/>PID_WIDTH$}/fd/{}", std::process::id(), file.as_raw_fd());
        Self::open(path.as_ref(), Some(file))
    }

    fn open(path: &Path, file: Option<File>) -> Option<Self> {
        // SAFETY: the file holds our library, which has no constructors, and no other user can have changed it.
        let library = unsafe { SharedLibrary::open(path, libc::RTLD_NOW | libc::RTLD_LOCAL) }.ok()?;
        Some(Self { library, file })
    }

    pub fn symbol(&self, name: &CStr) -> *mut c_void {
        self.library.symbol(name).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// Keeps it for good, as the copy that [`rename_in_child`] looks after. It takes no lock.
    pub fn adopt(self) {
        // SAFETY: the link map lives as long as the library, which is never unloaded from now on.
        if let Some(link_map) = unsafe { self.library.link_map().as_ref() }.filter(|_| self.file.is_some()) {
            PATH.store(link_map.path, Ordering::Relaxed);
        }
        std::mem::forget(self.file);
    }

    /// Closes a copy that was never used, so that lldb cannot pick it.
    pub fn discard(self) {
        // SAFETY: the library has no destructors, and the list that pointed into it has been dropped.
        unsafe { self.library.close() };
    }
}

/// Points the library's path at this process, so that a debugger can still open it once the parent has gone.
///
/// # Safety
///
/// This must be the only thread, as it is just after a fork.
pub(super) unsafe fn rename_in_child() {
    let Some(path) = NonNull::new(PATH.load(Ordering::Relaxed)) else { return };
    // SAFETY: the path is on the heap and is longer than this, and no other thread can be reading it.
    let mut digits = unsafe { std::slice::from_raw_parts_mut(path.as_ptr().add(PID_AT).cast::<u8>(), PID_WIDTH) };
    let _ = write!(digits, "{:/>PID_WIDTH$}", std::process::id());
}
