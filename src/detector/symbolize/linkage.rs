//! How a file's symbols are bound and used.

use memchr::memmem;
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex, elf};

use super::{Binary, Debugger};
use crate::detector::arch::{self, Destination};

impl Binary {
    /// Whether the dynamic linker can give other files this one's `name`.
    pub fn exports(&self, name: &str) -> bool {
        self.main.find(elf::SHT_DYNSYM, name).iter().any(|(_, symbol)| !symbol.is_undefined(LE) && !symbol.is_local())
    }

    /// Whether it uses some other file's `name` if there is one, and can do without.
    pub fn imports_weakly(&self, name: &str) -> bool {
        self.main.find(elf::SHT_DYNSYM, name).iter().any(|(_, symbol)| symbol.is_undefined(LE) && symbol.is_weak())
    }

    /// The version under which it exports or imports `name`, such as `LLVM_22.1`.
    pub fn version_of(&self, name: &str) -> Option<Vec<u8>> {
        let &(index, _) = self.main.find(elf::SHT_DYNSYM, name).first()?;
        let versions = self.main.sections().versions(LE, self.bytes()).ok()??;
        Some(versions.version(versions.version_index(LE, SymbolIndex(index)).index()).ok()??.name().to_vec())
    }

    /// Whether it or its debug file has a full symbol table.
    pub fn has_local_symbols(&self) -> bool {
        self.tables().any(|(file, kind)| kind == elf::SHT_SYMTAB && file.has_symbol_table())
    }

    /// Whether `name` is only among the dynamic symbols, which debuggers ignore in a file that has a symbol table.
    pub fn is_shadowed(&self, name: &str) -> bool {
        let defines = |kind| self.tables().any(|(file, it)| it == kind && !file.defined(kind, name).is_empty());
        self.main.has_symbol_table() && defines(elf::SHT_DYNSYM) && !defines(elf::SHT_SYMTAB)
    }

    /// Why a debugger does not find `name`, though the file defines it.
    pub fn why_hidden_from(&self, debugger: Debugger, name: &str) -> Option<&'static str> {
        if self.is_shadowed(name) {
            return Some("it is missing from the symbol table, and debuggers then ignore the dynamic symbols");
        }
        let own = if self.main.has_symbol_table() { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM };
        let is_at_hand = !self.main.defined(own, name).is_empty()
            || self.mini_debug.as_ref().is_some_and(|file| !file.defined(elf::SHT_SYMTAB, name).is_empty());
        self.debug.as_ref().filter(|_| !is_at_hand)?.why_unread_by(debugger)
    }

    /// Whether `name` is in `.gnu_debugdata` and nowhere else.
    pub fn has_only_compressed(&self, name: &str) -> bool {
        let is_compressed = |file| self.mini_debug.as_ref().is_some_and(|mini| std::ptr::eq(mini, file));
        let mut homes = self.tables().filter(|&(file, kind)| !file.defined(kind, name).is_empty()).peekable();
        homes.peek().is_some() && homes.all(|(file, _)| is_compressed(file))
    }

    pub fn needs_libraries(&self) -> bool {
        self.dynamic_value(elf::DT_NEEDED).is_some()
    }

    /// The flags at each of its calls of `dlopen`, where they are a constant.
    pub fn dlopen_flags(&self) -> Vec<Option<u32>> {
        let (Some(slot), text) = (self.import_slot("dlopen"), self.text()) else { return Vec::new() };
        let is_own = |to| matches!(to, Destination::Direct(to) if text.contains(&to));
        arch::second_arguments(self.code(&text), text.start, |to| !is_own(to) && self.slot_behind(to) == Some(slot))
    }

    /// False only if no bytes of its code or data could be a way to `address`. Nothing is disassembled.
    pub fn may_refer_to(&self, address: u64) -> bool {
        let sections = self.main.sections();
        let mut loaded = sections.iter().filter(|section| section.sh_flags(LE).contains(elf::SHF_ALLOC));
        loaded.any(|section| {
            let bytes = section.data(LE, self.bytes()).unwrap_or_default();
            if section.sh_flags(LE).contains(elf::SHF_EXECINSTR) {
                return arch::code_may_lead_to(bytes, section.sh_addr(LE), address);
            }
            section.sh_type(LE) != elf::SHT_DYNSYM && memmem::find(bytes, &address.to_le_bytes()).is_some()
        })
    }
}
