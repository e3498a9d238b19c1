//! The symbols that the watcher needs from a file.

use crate::detector::arch::{ADDRESS_RELOCATIONS, COPY_RELOCATIONS};
use crate::detector::symbolize::{Binary, DESCRIPTOR, HOOK, Symbol};

const PRELOADED: &str = "jitsan_preloaded";
const LISTENER_FACTORIES: [&str; 2] =
    ["_ZN4llvm16JITEventListener29createGDBRegistrationListenerEv", "LLVMCreateGDBRegistrationListener"];

/// Addresses are as the file counts them.
#[derive(Default)]
pub struct Interface {
    pub hooks: Vec<Symbol>,
    pub descriptors: Vec<Symbol>,
    /// Where the dynamic linker writes the address of the descriptor that this file's code uses.
    pub descriptor_slot: Option<u64>,
    /// The descriptor here is a library's, moved in by a copy relocation.
    pub descriptor_is_copy: bool,
    /// The linker has merged a hook with other empty functions, so not every call of it is an announcement.
    pub hook_is_folded: bool,
    /// Functions that return LLVM's GDB listener.
    pub listener_factories: Vec<u64>,
    /// The dynamic linker's own hook for debuggers, and its `r_debug`.
    pub loader: Option<(u64, Option<u64>)>,
    pub has_leak_sanitizer: bool,
}

impl Interface {
    pub fn of(binary: &Binary) -> Self {
        let first = |name: &str| binary.definitions(name).first().map(|symbol| symbol.address);
        let (hooks, descriptors) = (binary.definitions(HOOK), binary.definitions(DESCRIPTOR));
        let descriptor_slot = binary.relocation(DESCRIPTOR, ADDRESS_RELOCATIONS);
        // A factory in a file that never touches a descriptor returns some other listener than LLVM's.
        // So does the one in our preloaded library, which knows of LLVM's descriptor only for lldb's sake.
        let uses_descriptor = (descriptor_slot.is_some() || !descriptors.is_empty()) && first(PRELOADED).is_none();
        // JITs that give their hook a second name put "jit" in that one too.
        let is_stranger = |name: &[u8]| !name.windows(3).any(|letters| letters.eq_ignore_ascii_case(b"jit"));
        Self {
            descriptor_is_copy: !descriptors.is_empty() && binary.relocation(DESCRIPTOR, COPY_RELOCATIONS).is_some(),
            hook_is_folded: hooks.iter().any(|hook| binary.names_at(hook.address).any(is_stranger)),
            listener_factories: LISTENER_FACTORIES.into_iter().filter(|_| uses_descriptor).filter_map(first).collect(),
            loader: first("_dl_debug_state").map(|hook| (hook, first("_r_debug"))),
            has_leak_sanitizer: first("__lsan_do_leak_check").is_some(),
            hooks,
            descriptors,
            descriptor_slot,
        }
    }

    /// The descriptor that this file defines to go with one of its hooks.
    pub fn descriptor_for(&self, hook: u64) -> Option<Symbol> {
        let index = self.hooks.iter().position(|symbol| symbol.address == hook)?;
        if self.hooks.len() == self.descriptors.len() {
            return Some(self.descriptors[index]);
        }
        let alike = self.descriptors.iter().find(|descriptor| descriptor.global == self.hooks[index].global);
        alike.or(self.descriptors.first()).copied()
    }
}
