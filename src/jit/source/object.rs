//! An object file: what it needs, what it defines, and its copies for the linker and for debuggers.

use std::collections::HashMap;
use std::ops::Range;

use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex, elf};

use super::unwind_tables;
use crate::arch::{self, PAGE};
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
    /// Its section's index, and its offset there. A common symbol has neither.
    pub place: Option<(usize, u64)>,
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

fn damaged(error: object::Error) -> String {
    format!("it is not a whole 64-bit ELF object: {error}")
}

fn is_loaded(section: &Section) -> bool {
    section.sh_flags(LE).contains(elf::SHF_ALLOC) && !section.sh_flags(LE).contains(elf::SHF_EXCLUDE)
}

fn is_hidden(symbol: &elf::Sym64<LE>) -> bool {
    [elf::STV_HIDDEN, elf::STV_INTERNAL].contains(&symbol.st_visibility())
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

    /// Checks what JITLink only asserts.
    fn check(&self) -> object::Result<Option<&'static str>> {
        let mut total: u64 = 0;
        for (index, section) in self.sections.enumerate() {
            let (name, data) = (self.sections.section_name(LE, section)?, section.data(LE, self.bytes)?);
            if name == b".eh_frame" && !self.has_sound_unwind_table(index, data)? {
                return Ok(Some("its unwind tables are damaged"));
            }
            total = total.saturating_add(section.sh_size(LE));
            let alignment = section.sh_addralign(LE).max(1);
            if !alignment.is_power_of_two() || alignment > PAGE {
                return Ok(Some("a section's alignment is not a power of two up to 4096"));
            }
            if section.sh_flags(LE).contains(elf::SHF_TLS) {
                return Ok(Some(NATIVE_TLS));
            }
            let Some((relocations, _)) = section.rela(LE, self.bytes)? else { continue };
            let target = self.sections.section(section.info_link(LE))?;
            if !is_loaded(target) {
                continue;
            }
            let room = target.data(LE, self.bytes)?.len() as u64;
            for relocation in relocations {
                let index = SymbolIndex(relocation.r_sym(LE, false) as usize);
                if index.0 != 0 && self.symbols.symbol(index)?.st_type() == elf::STT_TLS {
                    return Ok(Some(NATIVE_TLS));
                }
                if relocation.r_offset(LE).saturating_add(arch::relocation_width(relocation.r_type(LE, false))) > room {
                    return Ok(Some("a relocation lies outside its section"));
                }
            }
        }
        for (index, symbol) in self.symbols.enumerate() {
            if str::from_utf8(self.symbols.symbol_name(LE, symbol)?).is_err() {
                return Ok(Some("a symbol's name is not UTF-8"));
            }
            if symbol.st_type() == elf::STT_GNU_IFUNC {
                return Ok(Some("it defines an ifunc, as target_clones does, and JITLink cannot link those"));
            }
            if symbol.is_common(LE) {
                total = total.saturating_add(symbol.st_size(LE));
                if !symbol.st_value(LE).is_power_of_two() || symbol.st_value(LE) > PAGE {
                    return Ok(Some("a common symbol's alignment is not a power of two up to 4096"));
                }
            } else if let Some(home) = self.symbols.symbol_section(LE, symbol, index)?
                && is_loaded(self.sections.section(home)?)
                && symbol.st_value(LE).saturating_add(symbol.st_size(LE)) > self.sections.section(home)?.sh_size(LE)
            {
                return Ok(Some("a symbol lies outside its section"));
            }
        }
        Ok((total >= SIZE_LIMIT).then_some("it needs 2 GiB or more, which is the limit for one module"))
    }

    fn has_sound_unwind_table(&self, index: SectionIndex, table: &[u8]) -> object::Result<bool> {
        let mut relocations = HashMap::new();
        for section in self.sections.iter().filter(|section| section.info_link(LE) == index) {
            let found = section.rela(LE, self.bytes)?.into_iter().flat_map(|(relocations, _)| relocations);
            relocations.extend(found.map(|relocation| (relocation.r_offset(LE), relocation)));
        }
        let room_at = |offset: u64| {
            let relocation = relocations.get(&offset)?;
            let symbol = self.symbols.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok()?;
            let start = symbol.st_value(LE).checked_add_signed(relocation.r_addend(LE))?;
            self.home(symbol)?.sh_size(LE).checked_sub(start)
        };
        Ok(unwind_tables::is_sound(table, room_at))
    }

    fn globals(&self) -> impl Iterator<Item = (&'a str, &'a elf::Sym64<LE>)> {
        let named = |symbol| Some((str::from_utf8(self.symbols.symbol_name(LE, symbol).ok()?).ok()?, symbol));
        self.symbols.iter().filter(|symbol| !symbol.is_local()).filter_map(named).filter(|(name, _)| !name.is_empty())
    }

    fn home(&self, symbol: &elf::Sym64<LE>) -> Option<&'a Section> {
        self.sections.iter().as_slice().get(usize::from(symbol.st_shndx(LE).index()?)).filter(|home| is_loaded(home))
    }

    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        let undefined = self.globals().filter(|(_, symbol)| symbol.is_undefined(LE));
        undefined.map(|(name, symbol)| Import { name, is_weak: symbol.is_weak(), is_hidden: is_hidden(symbol) })
    }

    /// Whether a 32-bit offset may have to lead from another object into it, or out of it.
    pub fn needs_neighbours(&self) -> bool {
        self.exports().any(|it| it.is_hidden && !it.name.starts_with(PERSONALITY_POINTER)) || self.has_direct_imports()
    }

    fn has_direct_imports(&self) -> bool {
        let relocations = self.sections.iter().filter_map(|section| section.rela(LE, self.bytes).ok()?);
        let direct = relocations.flat_map(|(all, _)| all).filter(|it| it.r_type(LE, false) == arch::NEARBY);
        direct
            .filter_map(|relocation| self.symbols.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok())
            .any(|symbol| symbol.is_undefined(LE))
    }

    pub fn exports(&self) -> impl Iterator<Item = Export<'a>> {
        self.globals().filter_map(|(name, symbol)| {
            let is_hidden = is_hidden(symbol);
            if symbol.is_common(LE) {
                let strength = Strength::Common(symbol.st_size(LE));
                return Some(Export { name, is_code: false, is_hidden, strength, place: None });
            }
            let flags = self.home(symbol)?.sh_flags(LE);
            let is_weak = symbol.st_bind() != elf::STB_GLOBAL || flags.contains(elf::SHF_GROUP);
            Some(Export {
                name,
                is_code: flags.contains(elf::SHF_EXECINSTR),
                is_hidden,
                strength: if is_weak { Strength::Weak } else { Strength::Strong },
                place: Some((symbol.st_shndx(LE).index()?.into(), symbol.st_value(LE))),
            })
        })
    }

    /// Every function, local ones too, given where each section is.
    pub fn functions(&self, addresses: &[u64]) -> impl Iterator<Item = (&'a [u8], Range<u64>)> {
        self.symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC).filter_map(|symbol| {
            self.home(symbol)?;
            let start = addresses.get(usize::from(symbol.st_shndx(LE).index()?))? + symbol.st_value(LE);
            Some((self.symbols.symbol_name(LE, symbol).ok()?, start..start + symbol.st_size(LE)))
        })
    }

    pub fn section_count(&self) -> usize {
        self.sections.len()
    }

    /// The sections that the code may write to, given where each section is.
    pub fn data(&self, addresses: &[u64]) -> impl Iterator<Item = Range<u64>> {
        let sections = self.sections.iter().zip(addresses);
        let writable =
            sections.filter(|(section, _)| is_loaded(section) && section.sh_flags(LE).contains(elf::SHF_WRITE));
        writable.map(|(section, &start)| start..start + section.sh_size(LE))
    }

    /// The name of the comdat group of each section that is in one.
    fn groups(&self) -> HashMap<usize, &'a str> {
        let members = |group: &'a Section| {
            let (_, members) = group.group(LE, self.bytes).ok()??;
            let signature = self.symbols.symbol(SymbolIndex(group.sh_info(LE) as usize)).ok()?;
            let name = str::from_utf8(self.symbols.symbol_name(LE, signature).ok()?).ok()?;
            Some(members.iter().map(move |member| (member.get(LE) as usize, name)))
        };
        self.sections.iter().filter_map(members).flatten().collect()
    }

    pub fn tables(&self) -> impl Iterator<Item = Table<'a>> {
        let groups = self.groups();
        self.sections.enumerate().filter(|(_, section)| is_loaded(section)).filter_map(move |(index, section)| {
            let name = str::from_utf8(self.sections.section_name(LE, section).ok()?).ok()?.strip_prefix('.')?;
            let (kind, number) = name.split_once('.').map_or((name, None), |(kind, n)| (kind, n.parse::<u32>().ok()));
            let (is_constructors, reversed) = match kind {
                "init_array" => (true, false),
                "fini_array" => (false, false),
                "ctors" => (true, true),
                "dtors" => (false, true),
                _ => return None,
            };
            let priority = number.map(|number| if reversed { DEFAULT_PRIORITY.saturating_sub(number) } else { number });
            let (section, length) = (index.0, section.sh_size(LE) as usize / size_of::<usize>());
            let (group, priority) = (groups.get(&section).copied(), priority.unwrap_or(DEFAULT_PRIORITY));
            Some(Table { group, section, length, reversed, is_constructors, priority })
        })
    }

    fn copy(&self, mut edit: impl FnMut(usize, &mut Section)) -> Vec<u8> {
        let mut bytes = self.bytes.to_vec();
        let headers = bytes.get_mut(self.header.e_shoff(LE) as usize..).unwrap_or_default();
        if let Ok((headers, _)) = object::pod::slice_from_bytes_mut::<Section>(headers, self.sections.len()) {
            headers.iter_mut().enumerate().for_each(|(index, section)| edit(index, section));
        }
        bytes
    }

    /// The copy that `jitsan_link_begin` expects, in which the definitions that are overridden are undefined.
    ///
    /// The linker merges sections of one name, so an address that encodes the index is the only way to follow each
    /// through it.
    pub fn for_linker(&self, is_overridden: impl Fn(&str) -> bool) -> Vec<u8> {
        let mut bytes = self.copy(|index, section| {
            section.sh_addr.set(LE, if is_loaded(section) { (index as u64) << 32 } else { 0 });
            // Only other tools need these. Their targets may be compressed, and JITLink refuses any without addends.
            if [elf::SHT_RELA, elf::SHT_REL].contains(&section.sh_type(LE))
                && !self.sections.section(section.info_link(LE)).is_ok_and(is_loaded)
            {
                section.sh_type.set(LE, elf::SHT_NULL);
            }
        });
        for (_, symbol) in self.globals().filter(|(name, _)| is_overridden(name)) {
            let mut undefined = elf::Sym64::<LE> { st_name: symbol.st_name, ..Default::default() };
            undefined.set_st_info(elf::STB_GLOBAL, elf::STT_NOTYPE);
            let at = std::ptr::from_ref(symbol).addr() - self.bytes.as_ptr().addr();
            bytes[at..][..size_of_val(symbol)].copy_from_slice(object::pod::bytes_of(&undefined));
        }
        bytes
    }

    /// The copy that says where each section was loaded. Debuggers apply the relocations in its DWARF themselves.
    pub fn for_debuggers(&self, addresses: &[u64]) -> Vec<u8> {
        self.copy(|index, section| section.sh_addr.set(LE, addresses[index]))
    }
}

const NATIVE_TLS: &str = "it uses native thread-local storage; compile it with clang's -femulated-tls, or give its IR";
