//! Which descriptor and hook the registry uses.

#![expect(unsafe_code, reason = "the descriptor and the hook are C symbols, found through the dynamic linker")]

use std::ffi::c_void;
use std::mem;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU8;

use super::library::OwnLibrary;
use super::list::{AtHook, Descriptor, EntryList, Port};
use super::on_demand::{Extension, OnDemand, Signal, has_breakpoint};
use super::port::{Pair, Pairs};
use super::tracer::{Tracer, tracer};
use crate::sync::Native;

/// Where a registry keeps its list. `docs/registry.md` says what each debugger sees of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Behind a descriptor of its own, in a small library that jitsan loads.
    Private,
    /// In LLVM's own list, after [`Registry::share_llvm_list`](super::Registry::share_llvm_list).
    Shared,
    /// Where no real debugger looks. The global registry is here only if its library could not be loaded.
    Detached,
}

type Hook = unsafe extern "C" fn();

/// A descriptor and its hook as C has them, perhaps null.
#[repr(C)]
#[derive(Clone, Copy)]
struct RawSymbols {
    descriptor: *mut c_void,
    hook: Option<Hook>,
}

/// `jitsan_own_symbols`, which is told of the other JIT's pair and of who is asking.
type Accessor = extern "C" fn(RawSymbols, *const u8) -> RawSymbols;

unsafe extern "C" {
    safe fn jitsan_foreign_symbols() -> RawSymbols;
    #[cfg(target_feature = "crt-static")]
    safe fn jitsan_own_symbols(other: RawSymbols, asker: *const u8) -> RawSymbols;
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

    fn ring(&self) {
        // SAFETY: a hook takes nothing and does nothing.
        unsafe { (self.hook)() }
    }
}

// SAFETY: the symbols belong to no thread.
unsafe impl Send for Symbols {}

impl Pair<Native> for Symbols {
    fn descriptor(&self) -> &Descriptor<Native> {
        // SAFETY: it is a static with this layout. Only the process's registry uses it, under its lock; for LLVM's
        // descriptor, the caller of `share_llvm_list` has promised as much.
        unsafe { self.descriptor.as_ref() }
    }

    fn call_hook(&self, _: &AtHook<'_, Native>) {
        self.ring();
    }

    fn repeat(&self, at_hook: &AtHook<'_, Native>) {
        // SAFETY: it is a static with this layout.
        unsafe { at_hook.repeat_in(self.descriptor) };
        self.ring();
    }

    fn watcher(&self) -> Option<Tracer> {
        // SAFETY: the hook is a function, which stays loaded.
        unsafe { has_breakpoint(self.hook as *const u8) }.then(tracer).flatten()
    }
}

impl Port<Native> for Descriptor<Native> {
    fn descriptor(&self) -> &Self {
        self
    }

    fn notify(&self, _: AtHook<'_, Native>) {}
}

/// The process's own list, and the library that it is in.
///
/// This takes the dynamic linker's lock, so the caller must not hold the registry's: a library's constructor may take
/// the two in the other order.
pub(super) fn private() -> (EntryList<Native>, Placement, Option<OwnLibrary>) {
    // Only a pair that was bound at link or load time, which cannot be unloaded before we are.
    let rival = jitsan_foreign_symbols();
    let Some((own, extension, library)) = own_symbols(rival) else {
        return (EntryList::new(Descriptor::new()), Placement::Detached, None);
    };
    let port = Pairs { own, rival: Symbols::new(rival) };
    let list =
        if extension.is_present() { EntryList::new(OnDemand::new(port, extension)) } else { EntryList::new(port) };
    (list, Placement::Private, library)
}

/// Each copy of jitsan in a process has its own, and is known by its address.
static THIS_COPY: AtomicU8 = AtomicU8::new(0);

fn ask(accessor: Accessor, rival: RawSymbols) -> Option<Symbols> {
    Symbols::new(accessor(rival, THIS_COPY.as_ptr()))
}

#[cfg(target_feature = "crt-static")]
fn own_symbols(rival: RawSymbols) -> Option<(Symbols, Extension, Option<OwnLibrary>)> {
    unsafe extern "C" {
        safe fn jitsan_on_demand(descriptor: &Descriptor<Native>);
        safe fn jitsan_changed(descriptor: &Descriptor<Native>);
    }
    let [on_demand, changed]: [Signal; 2] = [jitsan_on_demand, jitsan_changed];
    Some((ask(jitsan_own_symbols, rival)?, Extension { on_demand, changed }, None))
}

#[cfg(not(target_feature = "crt-static"))]
fn own_symbols(rival: RawSymbols) -> Option<(Symbols, Extension, Option<OwnLibrary>)> {
    OwnLibrary::copies(rival.descriptor).find_map(|library| {
        // SAFETY: `own_symbols.c` defines them with these types.
        let (accessor, [on_demand, changed]) = unsafe {
            let signal = |name| mem::transmute::<*mut c_void, Option<Signal>>(library.symbol(name));
            let accessor = mem::transmute::<*mut c_void, Option<Accessor>>(library.symbol(c"jitsan_own_symbols"));
            (accessor, [c"jitsan_on_demand", c"jitsan_changed"].map(signal))
        };
        let extension = Extension { on_demand: on_demand?, changed: changed? };
        Some((ask(accessor?, rival)?, extension, Some(library)))
    })
}

/// LLVM's list, if LLVM is in the process. It takes the dynamic linker's lock too.
///
/// # Safety
///
/// As for [`Registry::share_llvm_list`](super::Registry::share_llvm_list).
pub(super) unsafe fn shared() -> Option<EntryList<Native>> {
    // SAFETY: the names end in NUL, and the interface fixes the hook's type.
    let loaded_later = || unsafe {
        let hook = libc::dlsym(libc::RTLD_DEFAULT, c"__jit_debug_register_code".as_ptr());
        let descriptor = libc::dlsym(libc::RTLD_DEFAULT, c"__jit_debug_descriptor".as_ptr());
        Symbols::new(RawSymbols { descriptor, hook: mem::transmute::<*mut c_void, Option<Hook>>(hook) })
    };
    let symbols = Symbols::new(jitsan_foreign_symbols()).or_else(loaded_later)?;
    Some(EntryList::new(Pairs { own: symbols, rival: None }))
}
