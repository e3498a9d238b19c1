//! Keeps gdb from reading each entry as it comes, when jitsan's extension is there to fetch those that are needed.
//!
//! The extension shows itself by a breakpoint, so the silence ends by itself when gdb detaches, and in a forked child
//! that gdb does not follow.

#![expect(unsafe_code, reason = "reads a function's first instruction")]

use object::elf::ELFMAG;

use super::list::{AtHook, Descriptor, Port};
use crate::arch;
use crate::sync::Native;

/// A function of `own_symbols.c` that does nothing.
pub(super) type Signal = extern "C" fn(&Descriptor<Native>);

/// # Safety
///
/// `function` is the address of a function that is loaded.
pub(super) unsafe fn has_breakpoint(function: *const u8) -> bool {
    // SAFETY: code is readable, and is at least one instruction long. A debugger may change it at any time, hence the
    // volatile read.
    unsafe { function.cast::<[u8; arch::BREAKPOINT.len()]>().read_volatile() == arch::BREAKPOINT }
}

/// Where the extension has its breakpoints.
pub(super) struct Extension {
    pub on_demand: Signal,
    pub changed: Signal,
}

impl Extension {
    pub fn is_present(&self) -> bool {
        // SAFETY: it is a function, which stays loaded.
        unsafe { has_breakpoint(self.on_demand as *const u8) }
    }
}

/// A port that tells the extension in place of gdb.
pub(super) struct OnDemand<T> {
    plain: T,
    extension: Extension,
}

impl<T: Port<Native>> OnDemand<T> {
    /// The list must be empty, since gdb would never hear that an entry which it knows has gone.
    pub fn new(plain: T, extension: Extension) -> Self {
        (extension.on_demand)(plain.descriptor());
        Self { plain, extension }
    }
}

impl<T: Port<Native>> Port<Native> for OnDemand<T> {
    fn descriptor(&self) -> &Descriptor<Native> {
        self.plain.descriptor()
    }

    fn notify(&self, at_hook: AtHook<'_, Native>) {
        // Only gdb itself can give an image to a custom reader.
        if self.extension.is_present() && at_hook.image().starts_with(&ELFMAG) {
            (self.extension.changed)(self.descriptor());
        } else {
            self.plain.notify(at_hook);
        }
    }

    fn is_watched_by_gdb(&self) -> bool {
        !self.extension.is_present() && self.plain.is_watched_by_gdb()
    }
}
