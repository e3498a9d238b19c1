//! An object file: what it needs, and what it defines.

mod check;
mod copies;
pub mod unwind_tables;

use std::collections::HashMap;

use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex, elf};

use crate::arch;
use crate::elf::{Header, Section};

/// Position-independent code reaches 2 GiB, so that is all that one object can load.
pub const SIZE_LIMIT: u64 = 1 << 31;

/// The priority of constructors and destructors that state none. It is the last.
const DEFAULT_PRIORITY: u32 = 65535;

/// Each object has this pointer to its personality routine. Sharing it would only tie unrelated modules together.
pub const PERSONALITY_POINTER: &str = "DW.ref.";

pub struct Import<'a> {
    pub name: &'a str,
    pub is_weak: bool,
    pub is_hidden: bool,
}

/// Of several definitions of one name, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// Also `linkonce`, and any symbol in a comdat group.
    Weak,
    /// With its size.
    Common(u64),
    Strong,
}

pub struct Export<'a> {
    pub name: &'a str,
    pub is_code: bool,
    pub is_hidden: bool,
    pub strength: Strength,
    pub value: Value,
}

/// What a defined symbol stands for.
#[derive(Clone, Copy)]
pub enum Value {
    InSection {
        section: usize,
        offset: u64,
    },
    /// Whatever the resolver at this place returns.
    Ifunc {
        section: usize,
        offset: u64,
    },
    Common,
    Absolute(u64),
}

/// A section that is loaded.
pub struct LoadedSection<'a> {
    pub index: usize,
    pub name: &'a [u8],
    pub size: u64,
}

/// A section of function pointers.
pub struct Table<'a> {
    /// The symbol that names its comdat group.
    pub group: Option<&'a str>,
    pub section: usize,
    pub length: usize,
    /// The old `.ctors` and `.dtors` are laid out the other way round from `.init_array` and `.fini_array`.
    pub reversed: bool,
    pub is_constructors: bool,
    pub priority: u32,
}

/// An object that has been checked far enough for the linker to stay within its bytes.
pub struct Object<'a> {
    bytes: &'a [u8],
    header: &'a Header,
    sections: SectionTable<'a, Header>,
    symbols: SymbolTable<'a, Header>,
}

type Symbol = elf::Sym64<LE>;

fn damaged(error: object::Error) -> String {
    format!("it is not a whole 64-bit ELF object: {error}")
}

fn is_loaded(section: &Section) -> bool {
    section.sh_flags(LE).contains(elf::SHF_ALLOC) && !section.sh_flags(LE).contains(elf::SHF_EXCLUDE)
}

fn is_hidden(symbol: &Symbol) -> bool {
    [elf::STV_HIDDEN, elf::STV_INTERNAL].contains(&symbol.st_visibility())
}

fn is_unsupported(symbol: &Symbol) -> bool {
    symbol.st_type() == elf::STT_GNU_IFUNC || (symbol.is_absolute(LE) && !symbol.is_local())
}

fn target_of(relocation: &elf::Rela64<LE>) -> SymbolIndex {
    SymbolIndex(relocation.r_sym(LE, false) as usize)
}

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let object = Self::parse_again(bytes)?;
        object.check().map_err(damaged)?.map_or(Ok(object), |problem| Err(problem.to_owned()))
    }

    /// For bytes that `parse` has accepted.
    pub fn parse_again(bytes: &'a [u8]) -> Result<Self, String> {
        let header = Header::parse(bytes).map_err(damaged)?;
        if header.e_machine(LE) != arch::MACHINE {
            return Err(format!("it is an object for another machine than {}", arch::NAME));
        }
        if header.e_type(LE) != elf::ET_REL {
            return Err("it is an executable or a shared library, not a relocatable object".to_owned());
        }
        let sections = header.sections(LE, bytes).map_err(damaged)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB).map_err(damaged)?;
        Ok(Self { bytes, header, sections, symbols })
    }

    fn name_of(&self, symbol: &Symbol) -> Option<&'a str> {
        str::from_utf8(self.symbols.symbol_name(LE, symbol).ok()?).ok().filter(|name| !name.is_empty())
    }

    fn named_symbols(&self) -> impl Iterator<Item = (SymbolIndex, &'a str, &'a Symbol)> {
        self.symbols.enumerate().filter_map(|(index, symbol)| Some((index, self.name_of(symbol)?, symbol)))
    }

    fn globals(&self) -> impl Iterator<Item = (SymbolIndex, &'a str, &'a Symbol)> {
        self.named_symbols().filter(|(_, _, symbol)| !symbol.is_local())
    }

    /// The loaded section that a symbol is in, with its index.
    fn home(&self, index: SymbolIndex) -> Option<(usize, &'a Section)> {
        let home = self.symbols.symbol_section(LE, self.symbols.symbol(index).ok()?, index).ok()??;
        Some((home.0, self.sections.section(home).ok().filter(|section| is_loaded(section))?))
    }

    fn value(&self, index: SymbolIndex) -> Option<Value> {
        let symbol = self.symbols.symbol(index).ok()?;
        if symbol.is_common(LE) {
            return Some(Value::Common);
        }
        if symbol.is_absolute(LE) {
            return Some(Value::Absolute(symbol.st_value(LE)));
        }
        let (section, offset) = (self.home(index)?.0, symbol.st_value(LE));
        let is_ifunc = symbol.st_type() == elf::STT_GNU_IFUNC;
        Some(if is_ifunc { Value::Ifunc { section, offset } } else { Value::InSection { section, offset } })
    }

    /// The definitions that JITLink does not support, local ones too. It is given their addresses as if they were
    /// external.
    pub fn unsupported(&self) -> impl Iterator<Item = (&'a str, Value)> {
        self.named_symbols()
            .filter(|(_, _, it)| is_unsupported(it))
            .filter_map(|(index, name, _)| Some((name, self.value(index)?)))
    }

    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        let undefined = self.globals().filter(|(_, _, symbol)| symbol.is_undefined(LE));
        undefined.map(|(_, name, symbol)| Import { name, is_weak: symbol.is_weak(), is_hidden: is_hidden(symbol) })
    }

    /// Whether a 32-bit offset may have to lead from another object into it, or out of it.
    pub fn needs_neighbours(&self) -> bool {
        self.exports().any(|it| it.is_hidden && !it.name.starts_with(PERSONALITY_POINTER)) || self.has_direct_imports()
    }

    fn has_direct_imports(&self) -> bool {
        let relocations = self.sections.iter().filter_map(|section| section.rela(LE, self.bytes).ok()?);
        let direct = relocations.flat_map(|(all, _)| all).filter(|it| arch::NEARBY.contains(&it.r_type(LE, false)));
        direct
            .filter_map(|relocation| self.symbols.symbol(target_of(relocation)).ok())
            .any(|symbol| symbol.is_undefined(LE) || is_unsupported(symbol))
    }

    pub fn exports(&self) -> impl Iterator<Item = Export<'a>> {
        self.globals().filter_map(|(index, name, symbol)| {
            let value = self.value(index)?;
            let has_flag = |flag| self.home(index).is_some_and(|(_, home)| home.sh_flags(LE).contains(flag));
            let strength = match value {
                Value::Common => Strength::Common(symbol.st_size(LE)),
                _ if symbol.st_bind() != elf::STB_GLOBAL || has_flag(elf::SHF_GROUP) => Strength::Weak,
                _ => Strength::Strong,
            };
            Some(Export { name, is_code: has_flag(elf::SHF_EXECINSTR), is_hidden: is_hidden(symbol), strength, value })
        })
    }

    /// The words of its stack maps that are to hold a function's address, each with that address, given where each
    /// section is.
    pub fn stack_map_functions(&self, addresses: &[u64]) -> impl Iterator<Item = (u64, u64)> {
        let maps = self.loaded_sections().filter(|section| section.name == b".llvm_stackmaps");
        let relocations = maps.flat_map(|map| self.relocations_of(map.index).map(move |it| (map.index, it)));
        relocations.filter(|(_, it)| it.r_type(LE, false) == arch::POINTER).filter_map(|(map, relocation)| {
            let Value::InSection { section, offset } = self.value(target_of(relocation))? else { return None };
            let function = (addresses[section] + offset).wrapping_add_signed(relocation.r_addend(LE));
            Some((addresses[map] + relocation.r_offset(LE), function))
        })
    }

    fn relocations_of(&self, target: usize) -> impl Iterator<Item = &'a elf::Rela64<LE>> {
        let tables = self.sections.iter().filter(move |section| section.info_link(LE).0 == target);
        tables.filter_map(|table| table.rela(LE, self.bytes).ok()?).flat_map(|(relocations, _)| relocations)
    }

    pub fn section_count(&self) -> usize {
        self.sections.len()
    }

    pub fn loaded_sections(&self) -> impl Iterator<Item = LoadedSection<'a>> {
        self.sections.enumerate().filter(|(_, section)| is_loaded(section)).map(|(SectionIndex(index), section)| {
            let name = self.sections.section_name(LE, section).unwrap_or_default();
            LoadedSection { index, name, size: section.sh_size(LE) }
        })
    }

    /// The name of the comdat group of each section that is in one.
    fn groups(&self) -> HashMap<usize, &'a str> {
        let members = |group: &'a Section| {
            let (_, members) = group.group(LE, self.bytes).ok()??;
            let signature = self.symbols.symbol(SymbolIndex(group.sh_info(LE) as usize)).ok()?;
            let name = self.name_of(signature)?;
            Some(members.iter().map(move |member| (member.get(LE) as usize, name)))
        };
        self.sections.iter().filter_map(members).flatten().collect()
    }

    pub fn tables(&self) -> impl Iterator<Item = Table<'a>> {
        let groups = self.groups();
        self.loaded_sections().filter_map(move |LoadedSection { index: section, name, size, .. }| {
            let name = str::from_utf8(name).ok()?.strip_prefix('.')?;
            let (kind, number) = name.split_once('.').map_or((name, None), |(kind, n)| (kind, n.parse::<u32>().ok()));
            let (is_constructors, reversed) = match kind {
                "init_array" | "preinit_array" => (true, false),
                "fini_array" => (false, false),
                "ctors" => (true, true),
                "dtors" => (false, true),
                _ => return None,
            };
            let number = if kind == "preinit_array" { Some(0) } else { number };
            let priority = number.map(|number| if reversed { DEFAULT_PRIORITY.saturating_sub(number) } else { number });
            let length = size as usize / size_of::<usize>();
            let (group, priority) = (groups.get(&section).copied(), priority.unwrap_or(DEFAULT_PRIORITY));
            Some(Table { group, section, length, reversed, is_constructors, priority })
        })
    }
}
