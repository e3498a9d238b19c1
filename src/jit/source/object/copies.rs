//! The copies of an object that the linker and debuggers are given.

use object::read::elf::{FileHeader, Rela, SectionHeader};
use object::{LittleEndian as LE, Pod, elf};

use super::{Object, Symbol, is_loaded, is_unsupported};
use crate::arch;
use crate::elf::Section;

impl Object<'_> {
    fn copy(&self, mut edit: impl FnMut(usize, &mut Section)) -> Vec<u8> {
        let mut bytes = self.bytes.to_vec();
        let headers = bytes.get_mut(self.header.e_shoff(LE) as usize..).unwrap_or_default();
        if let Ok((headers, _)) = object::pod::slice_from_bytes_mut::<Section>(headers, self.sections.len()) {
            headers.iter_mut().enumerate().for_each(|(index, section)| edit(index, section));
        }
        bytes
    }

    /// Puts `new` into a copy, at the place that `old` has in this object.
    fn replace<T: Pod>(&self, copy: &mut [u8], old: &T, new: T) {
        let at = std::ptr::from_ref(old).addr() - self.bytes.as_ptr().addr();
        copy[at..][..size_of::<T>()].copy_from_slice(object::pod::bytes_of(&new));
    }

    /// The copy that `jitsan_link_begin` expects, in which overridden and [unsupported](Self::unsupported) definitions
    /// are undefined.
    ///
    /// The linker merges sections of one name, so an address that encodes the index is the only way to follow each
    /// through it.
    pub fn for_linker(&self, is_overridden: impl Fn(&str) -> bool) -> Vec<u8> {
        let mut copy = self.copy(|index, section| {
            section.sh_addr.set(LE, if is_loaded(section) { (index as u64) << 32 } else { 0 });
            // Only other tools need the rest, and JITLink crashes on some of it.
            let is_needed = match section.sh_type(LE) {
                elf::SHT_RELA | elf::SHT_REL => self.loaded_target(section).is_some(),
                elf::SHT_SYMTAB | elf::SHT_SYMTAB_SHNDX | elf::SHT_STRTAB => true,
                _ => is_loaded(section),
            };
            if !is_needed {
                section.sh_type.set(LE, elf::SHT_NULL);
            }
        });
        for (_, name, symbol) in self.named_symbols() {
            if is_unsupported(symbol) || (symbol.st_bind() != elf::STB_LOCAL && is_overridden(name)) {
                let mut undefined = Symbol { st_name: symbol.st_name, ..Default::default() };
                undefined.set_st_info(elf::STB_GLOBAL, elf::STT_NOTYPE);
                self.replace(&mut copy, symbol, undefined);
            }
        }
        self.sections.iter().for_each(|section| _ = self.forbid_relaxation(section, &mut copy));
        copy
    }

    /// The loaded section that a table of relocations is for.
    fn loaded_target(&self, table: &Section) -> Option<&Section> {
        self.sections.section(table.info_link(LE)).ok().filter(|target| is_loaded(target))
    }

    /// Keeps JITLink from relaxing what it would get wrong. It gives `None` for a section that has no such relocations.
    fn forbid_relaxation(&self, table: &Section, copy: &mut [u8]) -> Option<()> {
        let (relocations, _) = table.rela(LE, self.bytes).ok()??;
        let code = self.loaded_target(table)?.data(LE, self.bytes).ok()?;
        for old in relocations {
            if let Some(kind) = arch::unrelaxed(old.r_type(LE, false), code.get(..old.r_offset(LE) as usize)?) {
                let mut new = *old;
                new.set_r_info(LE, false, old.r_sym(LE, false), kind);
                self.replace(copy, old, new);
            }
        }
        Some(())
    }

    /// The copy that says where each section was loaded. Debuggers apply the relocations in its DWARF themselves.
    pub fn for_debuggers(&self, addresses: &[u64]) -> Vec<u8> {
        self.copy(|index, section| section.sh_addr.set(LE, addresses[index]))
    }
}
