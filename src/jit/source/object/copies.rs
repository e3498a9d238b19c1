//! The copies of an object that the linker and debuggers are given.

use std::ops::Range;

use object::read::elf::{FileHeader, Rela, SectionHeader};
use object::{LittleEndian as LE, Pod, elf};

use super::{Object, Symbol, is_loaded, is_unsupported};
use crate::arch;
use crate::elf::{Section, ensure_loaded_text};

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
    /// `added` is code that the link has made for it, each piece with its name.
    pub fn for_debuggers(&self, addresses: &[u64], added: &[(&str, Range<u64>)]) -> Vec<u8> {
        let mut copy = self.copy(|index, section| section.sh_addr.set(LE, addresses[index]));
        if !added.is_empty() {
            self.add_functions(&mut copy, added);
        }
        ensure_loaded_text(&mut copy);
        copy
    }

    /// Gives each a section and a symbol, in longer tables at the end. It gives `None` if the object has too many.
    fn add_functions(&self, copy: &mut Vec<u8>, added: &[(&str, Range<u64>)]) -> Option<()> {
        let (headers_at, count) = (self.header.e_shoff(LE) as usize, self.sections.len());
        let new_count = u16::try_from(count + added.len()).ok().filter(|&count| count < elf::SHN_LORESERVE)?;
        let mut headers = object::pod::slice_from_bytes::<Section>(copy.get(headers_at..)?, count).ok()?.0.to_vec();
        let symbols_index = headers.iter().position(|section| section.sh_type(LE) == elf::SHT_SYMTAB)?;
        let names_index = headers[symbols_index].sh_link(LE) as usize;
        let contents = |index: usize| Some(headers.get(index)?.data(LE, self.bytes).ok()?.to_vec());
        let (mut symbols, mut names) = (contents(symbols_index)?, contents(names_index)?);
        for (name, code) in added {
            let (mut section, mut symbol) = (headers[0], Symbol::default());
            section.sh_type.set(LE, elf::SHT_NOBITS);
            section.sh_flags.set(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
            section.sh_addr.set(LE, code.start);
            section.sh_size.set(LE, code.end - code.start);
            symbol.st_name.set(LE, names.len() as u32);
            symbol.set_st_info(elf::STB_WEAK, elf::STT_FUNC);
            symbol.st_shndx.set(LE, elf::SymbolSection(headers.len() as u16));
            symbol.st_size.set(LE, code.end - code.start);
            // LLVM keeps the names of sections and of symbols in one table.
            if usize::from(self.header.e_shstrndx(LE).0) == names_index {
                section.sh_name.set(LE, names.len() as u32);
            }
            headers.push(section);
            symbols.extend(object::pod::bytes_of(&symbol));
            names.extend(name.bytes().chain([0]));
        }

        if headers_at + count * size_of::<Section>() == copy.len() {
            copy.truncate(headers_at);
        }
        let mut append = |bytes: &[u8]| {
            copy.resize(copy.len().next_multiple_of(8), 0);
            copy.extend(bytes);
            (copy.len() - bytes.len()) as u64
        };
        for (index, table) in [(symbols_index, symbols), (names_index, names)] {
            headers[index].sh_offset.set(LE, append(&table));
            headers[index].sh_size.set(LE, table.len() as u64);
        }
        let mut header = *self.header;
        header.e_shoff.set(LE, append(object::pod::bytes_of_slice(&headers)));
        header.e_shnum.set(LE, new_count);
        self.replace(copy, self.header, header);
        Some(())
    }
}
