//! Which descriptor and hook the registry uses.

#![expect(unsafe_code, reason = "the descriptor and the hook are C symbols, some found through the dynamic linker")]

use std::ffi::{CString, c_void};
use std::fs::File;
use std::io::Write;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::ptr::NonNull;

use super::list::{AtHook, Descriptor, List, Port};
use crate::sync::Native;

/// Where a registry keeps its list. `docs/registry.md` says what each debugger sees of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Behind a file-local descriptor in the file that jitsan is linked into.
    Private,
    /// As `Private`, and also behind a descriptor in a small library that jitsan has loaded. This is chosen when
    /// another JIT, such as a static LLVM, is linked into the same file, because gdb reads one descriptor per file.
    Mirrored,
    /// In LLVM's own list, after [`Registry::share_llvm_list`](super::Registry::share_llvm_list).
    Shared,
    /// Where no real debugger looks.
    Detached,
}

type Hook = unsafe extern "C" fn();

/// A descriptor and its hook as C gives them to us, perhaps null.
#[repr(C)]
struct RawSymbols {
    descriptor: *mut c_void,
    hook: Option<Hook>,
}

unsafe extern "C" {
    safe fn jitsan_own_symbols() -> RawSymbols;
    safe fn jitsan_foreign_symbols() -> RawSymbols;
}

/// A descriptor and a hook that live as long as the process.
struct Symbols {
    descriptor: NonNull<Descriptor<Native>>,
    hook: Hook,
}

impl Symbols {
    fn new(raw: RawSymbols) -> Option<Self> {
        Some(Self { descriptor: NonNull::new(raw.descriptor)?.cast(), hook: raw.hook? })
    }

    fn descriptor(&self) -> &Descriptor<Native> {
        // SAFETY: it is a static with this layout. Only the process's registry uses it, under its lock; for LLVM's
        // descriptor, the caller of `share_llvm_list` has promised as much.
        unsafe { self.descriptor.as_ref() }
    }

    fn call_hook(&self) {
        // SAFETY: a hook takes nothing and does nothing.
        unsafe { (self.hook)() }
    }
}

struct RealPort {
    symbols: Symbols,
    mirror: Option<Symbols>,
}

// SAFETY: the symbols belong to no thread.
unsafe impl Send for RealPort {}

impl Port<Native> for RealPort {
    fn descriptor(&self) -> &Descriptor<Native> {
        self.symbols.descriptor()
    }

    fn notify(&self, at_hook: AtHook<'_, Native>) {
        if let Some(mirror) = &self.mirror {
            mirror.descriptor().copy_from(at_hook.0);
        }
        self.symbols.call_hook();
        if let Some(mirror) = &self.mirror {
            mirror.call_hook();
        }
    }
}

impl Port<Native> for Descriptor<Native> {
    fn descriptor(&self) -> &Self {
        self
    }

    fn notify(&self, _: AtHook<'_, Native>) {}
}

/// The process's own list. It takes the dynamic linker's lock, so the caller must not hold the registry's: a library's
/// constructor may take the two in the other order.
pub(super) fn private() -> (List<Native>, Placement) {
    let symbols = Symbols::new(jitsan_own_symbols()).expect("own_symbols.c defines both");
    let shadowed = jitsan_foreign_symbols().hook.is_some_and(|other| file_of(other) == file_of(symbols.hook));
    let mirror = shadowed.then(load_mirror).flatten();
    let placement = if mirror.is_some() { Placement::Mirrored } else { Placement::Private };
    (List::new(RealPort { symbols, mirror }), placement)
}

/// LLVM's list, if LLVM is in the process. It takes the dynamic linker's lock too.
///
/// # Safety
///
/// As for [`Registry::share_llvm_list`](super::Registry::share_llvm_list).
pub(super) unsafe fn shared() -> Option<List<Native>> {
    // SAFETY: the names end in NUL, and the interface fixes the hook's type.
    let loaded_later = || unsafe {
        let hook = libc::dlsym(libc::RTLD_DEFAULT, c"__jit_debug_register_code".as_ptr());
        let descriptor = libc::dlsym(libc::RTLD_DEFAULT, c"__jit_debug_descriptor".as_ptr());
        Symbols::new(RawSymbols { descriptor, hook: mem::transmute::<*mut c_void, Option<Hook>>(hook) })
    };
    let symbols = Symbols::new(jitsan_foreign_symbols()).or_else(loaded_later)?;
    Some(List::new(RealPort { symbols, mirror: None }))
}

/// The load address of the file that holds `function`.
fn file_of(function: Hook) -> Option<*mut c_void> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` accepts any address, and fills `info` in when it succeeds.
    unsafe { (libc::dladdr(function as *const c_void, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
}

/// Loads a copy of `own_symbols.c` from memory, for good.
fn load_mirror() -> Option<Symbols> {
    const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mirror.so"));

    // SAFETY: the name ends in NUL, and a new file descriptor has no other owner.
    let mut file = unsafe {
        let fd = libc::memfd_create(c"jitsan-mirror".as_ptr(), libc::MFD_CLOEXEC);
        (fd >= 0).then(|| File::from_raw_fd(fd))?
    };
    file.write_all(LIBRARY).ok()?;
    // The debugger opens this path too, so it must not say `self`, and the file must stay open.
    let path = CString::new(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())).ok()?;
    // SAFETY: the library is ours. It has no constructors, and defines the accessor with this type.
    let symbols = unsafe {
        let library = NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL))?;
        let accessor = libc::dlsym(library.as_ptr(), c"jitsan_mirror_symbols".as_ptr());
        mem::transmute::<*mut c_void, Option<extern "C" fn() -> RawSymbols>>(accessor)?()
    };
    let _ = file.into_raw_fd();
    Symbols::new(symbols)
}
