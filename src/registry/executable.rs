//! What gdb will find in the program's executable, which decides the form of our descriptor.

#![cfg_attr(target_feature = "crt-static", allow(dead_code, reason = "a static executable has the symbols linked in"))]

use std::ffi::c_void;
use std::fs::File;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ReadCache, SymbolKind};

use super::list::Descriptor;
use crate::shared_library::is_in_executable;
use crate::sync::Native;

/// Whether it has a global descriptor, which gdb takes for a copy of any library's. `bound` is the descriptor that the
/// linker has given us, or null.
pub(super) fn has_global_descriptor(bound: *const c_void) -> bool {
    let look = || {
        // The file may be hundreds of megabytes, of which this reads the symbols alone.
        let file = ReadCache::new(File::open("/proc/self/exe").ok()?);
        let elf = ElfFile64::<LittleEndian, _>::parse(&file).ok()?;
        let is_stripped = elf.symbols().next().is_none();
        if is_stripped && elf.section_by_name(".gnu_debuglink").is_some() && is_in_executable(bound) {
            return Some(true);
        }
        let symbols = if is_stripped { elf.dynamic_symbols() } else { elf.symbols() };
        // Each name is a read of its own, and C++ has thousands of constant tables that are as large as a descriptor.
        let constants = [".rodata", ".data.rel.ro"].map(|name| elf.section_by_name(name).map(|it| it.index()));
        // Some JITs' descriptors have further fields.
        let sizes = size_of::<Descriptor<Native>>() as u64..=64;
        let mut likely = symbols
            .filter(|it| it.is_global() && it.kind() == SymbolKind::Data && it.is_definition())
            .filter(|it| sizes.contains(&it.size()) && !constants.contains(&it.section_index()));
        Some(likely.any(|symbol| symbol.name() == Ok("__jit_debug_descriptor")))
    };
    // A local descriptor is read by every gdb but one.
    look().unwrap_or(true)
}
