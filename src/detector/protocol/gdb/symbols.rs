//! What one file has of the hook and the descriptor.

use crate::detector::arch::{ADDRESS_RELOCATIONS, COPY_RELOCATIONS};
use crate::detector::protocol::listener;
use crate::detector::symbolize::{Binary, Symbol};
use crate::detector::trace::Format;

/// The two symbols that debuggers look for.
pub const HOOK: &str = "__jit_debug_register_code";
pub const DESCRIPTOR: &str = "__jit_debug_descriptor";

/// The Erlang emulator always exports this, for its native libraries.
const SIGN_OF_ERLANG: &str = "enif_alloc";

/// The ways into LLVM's `JITLoaderGDB`, of which each release has one or both.
const JIT_LOADER: [&str; 2] = ["llvm_orc_registerJITLoaderGDBAllocAction", "llvm_orc_registerJITLoaderGDBWrapper"];

/// Addresses are as the file counts them.
#[derive(Default)]
pub struct GdbSymbols {
    pub hooks: Vec<Symbol>,
    pub descriptors: Vec<Symbol>,
    /// Where the dynamic linker writes the address of the descriptor that this file's code uses.
    pub descriptor_slot: Option<u64>,
    /// The descriptor here is a library's, moved in by a copy relocation.
    pub descriptor_is_copy: bool,
    /// The linker has merged a hook with other empty functions, so not every call of it is an announcement.
    pub hook_is_folded: bool,
    pub has_jit_loader: bool,
    /// The file is stripped, and is none of the system's.
    pub may_hide_a_hook: bool,
    /// It has LLVM's listener, and no symbol that leads to it.
    pub hides_a_listener: bool,
    /// Debuggers do not find the hook or the descriptor, which is exported and yet missing from the symbol table.
    pub is_shadowed: bool,
    /// The format of the images that the file's JIT makes.
    pub format: Format,
}

impl GdbSymbols {
    pub fn of(binary: &Binary) -> Self {
        let (hooks, descriptors) = (binary.definitions(HOOK), binary.definitions(DESCRIPTOR));
        let descriptor_slot = binary.relocation(DESCRIPTOR, ADDRESS_RELOCATIONS);
        // JITs that give their hook a second name put "jit" in that one too.
        let is_stranger = |name: &[u8]| !name.windows(3).any(|letters| letters.eq_ignore_ascii_case(b"jit"));
        let has_beside_hook = |name| !hooks.is_empty() && binary.address_of(name).is_some();
        Self {
            may_hide_a_hook: !binary.has_local_symbols() && !binary.is_systems(),
            hides_a_listener: !hooks.is_empty() && listener::is_hidden_in(binary),
            is_shadowed: !hooks.is_empty() && [HOOK, DESCRIPTOR].into_iter().any(|name| binary.is_shadowed(name)),
            has_jit_loader: JIT_LOADER.into_iter().any(has_beside_hook),
            format: if has_beside_hook(SIGN_OF_ERLANG) { Format::Beam } else { Format::Elf },
            descriptor_is_copy: !descriptors.is_empty() && binary.relocation(DESCRIPTOR, COPY_RELOCATIONS).is_some(),
            hook_is_folded: hooks.iter().any(|hook| binary.names_at(hook.address).any(is_stranger)),
            hooks,
            descriptors,
            descriptor_slot,
        }
    }

    pub fn uses_descriptor(&self) -> bool {
        self.descriptor_slot.is_some() || !self.descriptors.is_empty()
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
