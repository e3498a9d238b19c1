//! Loads the small library that holds our descriptor and hook.

#![expect(unsafe_code, reason = "calls into the dynamic linker")]
#![cfg_attr(target_feature = "crt-static", allow(dead_code, reason = "a static executable has the symbols linked in"))]

use std::ffi::{CString, c_char, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/own_symbols.so"));

/// Process ids have seven digits at most. Shorter ones are padded with slashes, so that a child's fits in its place.
const PID_AT: usize = "/proc/".len();
const PID_WIDTH: usize = 7;

/// The dynamic linker's own copy of the library's path, which is where debuggers get it from.
static PATH: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

/// The public start of the dynamic linker's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    path: *mut c_char,
}

/// A loaded copy of `own_symbols.c`.
pub(super) struct Library {
    handle: NonNull<c_void>,
    file: File,
}

impl Library {
    /// Loads it from memory.
    pub fn load() -> Option<Self> {
        // SAFETY: the name ends in NUL, and a new file descriptor has no other owner.
        let mut file = unsafe {
            let fd = libc::memfd_create(c"jitsan".as_ptr(), libc::MFD_CLOEXEC);
            (fd >= 0).then(|| File::from_raw_fd(fd))?
        };
        file.write_all(LIBRARY).ok()?;
        // Debuggers open this path too, so it must not say `self`, and the file must stay open.
        let path = CString::new(format!("/proc/{:/>PID_WIDTH$}/fd/{}", std::process::id(), file.as_raw_fd())).ok()?;
        // SAFETY: the library is ours, and has no constructors.
        let handle = NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) })?;
        Some(Self { handle, file })
    }

    pub fn symbol(&self, name: &std::ffi::CStr) -> *mut c_void {
        // SAFETY: the library is loaded.
        unsafe { libc::dlsym(self.handle.as_ptr(), name.as_ptr()) }
    }

    /// Keeps it for good, as the copy that [`rename_in_child`] looks after. It takes no lock.
    pub fn adopt(self) {
        let mut map: *mut LinkMap = ptr::null_mut();
        // SAFETY: this request writes one pointer, to a link map that lives as long as the library.
        unsafe {
            if libc::dlinfo(self.handle.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0 {
                PATH.store((*map).path, Ordering::Relaxed);
            }
        }
        std::mem::forget(self.file);
    }

    /// Unloads a copy that was never used, so that lldb cannot pick it.
    pub fn discard(self) {
        // SAFETY: the library is loaded, and our caller has dropped the list that pointed into it.
        unsafe { libc::dlclose(self.handle.as_ptr()) };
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
