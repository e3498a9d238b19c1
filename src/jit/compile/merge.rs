//! Joins the objects that LLVM has made of one module's shares, as `ld -r` would.

use std::collections::HashMap;

use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym};
use object::write::{Comdat, Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{
    BinaryFormat, ComdatKind, Endianness, LittleEndian as LE, RelocationFlags, SectionFlags, SectionKind, SymbolFlags,
    SymbolKind, SymbolScope, elf,
};

use crate::arch;
use crate::elf::{Header, Section};

/// A symbol whose name ends so is global only for the sake of the other shares. It becomes local again, without this.
pub const PROMOTED: &str = ".jitsan.promoted";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Where a section or a symbol of one object has gone, and what to add to an offset from it.
type Moved<Id> = Option<(Id, u64)>;

struct Merger<'a> {
    merged: Object<'a>,
    /// The sections that later ones of their kind are appended to.
    sections: HashMap<(&'a [u8], SectionFlags), SectionId>,
    globals: HashMap<&'a [u8], SymbolId>,
}

pub fn merge(objects: &[Vec<u8>]) -> Result<Vec<u8>> {
    let merged = Object::new(BinaryFormat::Elf, arch::ARCHITECTURE, Endianness::Little);
    let mut merger = Merger { merged, sections: HashMap::new(), globals: HashMap::new() };
    objects.iter().try_for_each(|object| merger.add(object))?;
    Ok(merger.merged.write()?)
}

impl<'a> Merger<'a> {
    fn add(&mut self, bytes: &'a [u8]) -> Result<()> {
        let table = Header::parse(bytes)?.sections(LE, bytes)?;
        let sections = table.iter().map(|it| self.add_section(&table, it, bytes)).collect::<Result<Vec<_>>>()?;
        let (symbol_table, mut symbols) = (table.symbols(LE, bytes, elf::SHT_SYMTAB)?, vec![None]);
        for (index, symbol) in symbol_table.enumerate().skip(1) {
            let home = symbol_table.symbol_section(LE, symbol, index)?.and_then(|home| sections[home.0]);
            symbols.push(Some(self.add_symbol(symbol_table.symbol_name(LE, symbol)?, symbol, home)));
        }
        for section in table.iter() {
            if let Some((_, members)) = section.group(LE, bytes)? {
                let (symbol, _) = symbols[section.sh_info(LE) as usize].ok_or("a group has no name")?;
                let sections = members.iter().filter_map(|member| Some(sections[member.get(LE) as usize]?.0)).collect();
                self.merged.add_comdat(Comdat { kind: ComdatKind::Any, symbol, sections });
            }
            let Some((relocations, _)) = section.rela(LE, bytes)? else { continue };
            let Some((target, start)) = sections[section.info_link(LE).0] else { continue };
            for old in relocations {
                let (symbol, shift) = symbols[old.r_sym(LE, false) as usize].ok_or("a relocation has no symbol")?;
                let (offset, addend) = (start + old.r_offset(LE), old.r_addend(LE) + shift as i64);
                let flags = RelocationFlags::Elf { r_type: old.r_type(LE, false) };
                self.merged.add_relocation(target, Relocation { offset, symbol, addend, flags })?;
            }
        }
        Ok(())
    }

    fn add_section(
        &mut self,
        table: &SectionTable<'a, Header>,
        section: &Section,
        bytes: &'a [u8],
    ) -> Result<Moved<SectionId>> {
        let (sh_type, old_flags) = (section.sh_type(LE), section.sh_flags(LE));
        // The tables are written anew, and so a section that refers to one would be wrong.
        let names_symbols = section.sh_link(LE) != 0 && !old_flags.contains(elf::SHF_LINK_ORDER);
        if names_symbols || [elf::SHT_NULL, elf::SHT_STRTAB].contains(&sh_type) {
            return Ok(None);
        }
        // These only let a static linker save space.
        let sh_flags = old_flags.without(elf::SHF_MERGE | elf::SHF_STRINGS | elf::SHF_LINK_ORDER);
        let (name, flags) = (table.section_name(LE, section)?, SectionFlags::Elf { sh_type, sh_flags });
        let (is_zero, alignment) = (sh_type == elf::SHT_NOBITS, section.sh_addralign(LE).max(1));
        let mut new = || {
            let kind = if is_zero { SectionKind::UninitializedData } else { SectionKind::Data };
            let id = self.merged.add_section(Vec::new(), name.to_owned(), kind);
            self.merged.section_mut(id).flags = flags;
            id
        };
        let id = if sh_flags.contains(elf::SHF_GROUP) {
            new()
        } else {
            *self.sections.entry((name, flags)).or_insert_with(new)
        };
        let start = if is_zero {
            self.merged.append_section_bss(id, section.sh_size(LE), alignment)
        } else {
            self.merged.append_section_data(id, section.data(LE, bytes)?, alignment)
        };
        Ok(Some((id, start)))
    }

    fn add_symbol(&mut self, name: &'a [u8], old: &elf::Sym64<LE>, home: Moved<SectionId>) -> (SymbolId, u64) {
        if let Some((section, start)) = home.filter(|_| old.st_type() == elf::STT_SECTION) {
            return (self.merged.section_symbol(section), start);
        }
        let (plain, mut changed) = (name.strip_suffix(PROMOTED.as_bytes()), *old);
        if plain.is_some() {
            changed.set_st_info(elf::STB_LOCAL, old.st_type());
            changed.st_other = Default::default();
        }
        let section = match home {
            Some((section, _)) => SymbolSection::Section(section),
            None if old.is_undefined(LE) => SymbolSection::Undefined,
            None if old.is_common(LE) => SymbolSection::Common,
            None => SymbolSection::Absolute,
        };
        let new = Symbol {
            name: plain.unwrap_or(name).to_owned(),
            value: old.st_value(LE) + home.map_or(0, |(_, start)| start),
            size: old.st_size(LE),
            kind: SymbolKind::Label,
            scope: if changed.is_local() { SymbolScope::Compilation } else { SymbolScope::Dynamic },
            weak: old.is_weak(),
            section,
            flags: SymbolFlags::Elf { st_info: changed.st_info(), st_other: changed.st_other() },
        };
        let id = match self.globals.get(name).filter(|_| !old.is_local()) {
            None => self.merged.add_symbol(new),
            // Only the helpers that code generation adds are defined twice, and each copy is the same.
            Some(&id) if old.is_undefined(LE) || !self.merged.symbol(id).is_undefined() => id,
            Some(&id) => {
                *self.merged.symbol_mut(id) = new;
                id
            }
        };
        self.globals.extend((!old.is_local()).then_some((name, id)));
        (id, 0)
    }
}
