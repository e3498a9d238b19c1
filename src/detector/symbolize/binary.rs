//! ELF files on disk, each opened once, with their separate debug files.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use addr2line::Loader;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, elf};

use super::debug_file::{self, DebugFile};
use super::mapped::{Mapped, Stamp};
use crate::detector::arch::{self, page_size};
use crate::detector::trace::Module;
use crate::elf::{Header, Section};

/// Past this many mapped files, those that nothing refers to are dropped. A build under watch may run thousands.
const KEPT_FILES: usize = 256;

/// The folders of the distribution's own files.
const SYSTEM_FOLDERS: [&str; 8] =
    ["/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/bin", "/usr/sbin", "/lib", "/lib64", "/bin"];

/// A definition in a [`Binary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub address: u64,
    pub global: bool,
}

/// An executable or a library for this CPU.
pub struct Binary {
    pub module: Arc<Module>,
    pub(super) main: Mapped,
    pub(super) debug: Option<DebugFile>,
    pub(super) mini_debug: Option<Mapped>,
}

impl Binary {
    pub fn bytes(&self) -> &[u8] {
        &self.main.bytes
    }

    pub fn is_systems(&self) -> bool {
        is_systems(&self.module.path)
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = (&Mapped, elf::SectionType)> {
        let debug = self.debug.iter().map(|debug| &debug.file).chain(&self.mini_debug).map(|it| (it, elf::SHT_SYMTAB));
        [(&self.main, elf::SHT_SYMTAB)].into_iter().chain(debug).chain([(&self.main, elf::SHT_DYNSYM)])
    }

    pub(super) fn defined(&self, name: &str) -> impl Iterator<Item = &elf::Sym64<LE>> {
        self.tables().flat_map(move |(file, kind)| file.defined(kind, name))
    }

    /// Every definition of `name`: the local ones in link order, then the global one.
    pub fn definitions(&self, name: &str) -> Vec<Symbol> {
        let mut found: Vec<Symbol> = Vec::new();
        for symbol in self.defined(name) {
            let address = symbol.st_value(LE);
            if found.iter().all(|known| known.address != address) {
                found.push(Symbol { address, global: !symbol.is_local() });
            }
        }
        found
    }

    /// The address of the first of those.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.definitions(name).first().map(|symbol| symbol.address)
    }

    /// A dynamic relocation of one of these kinds against `name`: the address that it fills in.
    pub fn relocation(&self, name: &str, kinds: &[elf::RelocationType]) -> Option<u64> {
        let &(index, _) = self.main.find(elf::SHT_DYNSYM, name).first()?;
        let sections = self.main.sections();
        let dynamic = sections.iter().filter(|section| section.sh_flags(LE).contains(elf::SHF_ALLOC));
        // Linkers put the many relative relocations first, and say how many they are.
        let (main_table, relative) = (self.dynamic_value(elf::DT_RELA), self.dynamic_value(elf::DT_RELACOUNT));
        let named = |section: &Section| {
            let skipped = relative.filter(|_| main_table == Some(section.sh_addr(LE))).unwrap_or(0);
            section.rela(LE, self.bytes()).ok()??.0.get(skipped as usize..)
        };
        let mut all = dynamic.filter_map(named).flat_map(|table| table.iter().rev());
        let found = all.find(|r| r.r_sym(LE, false) as usize == index && kinds.contains(&r.r_type(LE, false)))?;
        Some(found.r_offset(LE))
    }

    /// The names of the functions that cover `address`.
    pub fn names_at(&self, address: u64) -> impl Iterator<Item = &[u8]> {
        self.tables().flat_map(move |(file, kind)| {
            let table = file.symbols(kind);
            let covers = move |symbol: &&elf::Sym64<LE>| {
                let inside = address.wrapping_sub(symbol.st_value(LE)) < symbol.st_size(LE).max(1);
                inside && symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE)
            };
            table.iter().filter(covers).filter_map(move |symbol| table.symbol_name(LE, symbol).ok())
        })
    }

    /// The value of the first entry with this tag in the dynamic section.
    pub(super) fn dynamic_value(&self, tag: elf::DynamicTag) -> Option<u64> {
        let entries = self.segments().iter().filter_map(|segment| segment.dynamic(LE, self.bytes()).ok()?);
        entries.flatten().find(|entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE))
    }

    pub(super) fn segments(&self) -> &[elf::ProgramHeader64<LE>] {
        Header::parse(self.bytes()).and_then(|header| header.program_headers(LE, self.bytes())).unwrap_or_default()
    }

    /// What to add to this file's addresses, given that its code is mapped at `start` from `offset`.
    pub fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let code = self.segments().iter().find(|segment| {
            let (from, size) = segment.file_range(LE);
            let is_code = segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_X);
            is_code && (from / page_size() * page_size()..from.saturating_add(size)).contains(&offset)
        })?;
        Some(start.wrapping_sub(offset).wrapping_add(code.p_offset(LE)).wrapping_sub(code.p_vaddr(LE)))
    }

    /// The addresses that the file occupies.
    pub fn span(&self) -> Range<u64> {
        let loads = || self.segments().iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let start = loads().map(|segment| segment.p_vaddr(LE)).min().unwrap_or(0);
        start..loads().map(|segment| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE))).max().unwrap_or(0)
    }

    /// Whether one of its pages is at `address`. The kernel may put other memory into a gap between two segments.
    pub fn occupies(&self, address: u64) -> bool {
        self.pages(|_| true).any(|pages| pages.contains(&address))
    }

    /// The pages that are mapped executable.
    pub fn code_pages(&self) -> impl Iterator<Item = Range<u64>> {
        self.pages(|segment| segment.p_flags(LE).contains(elf::PF_X))
    }

    fn pages(&self, is_wanted: fn(&elf::ProgramHeader64<LE>) -> bool) -> impl Iterator<Item = Range<u64>> {
        self.segments().iter().filter(move |it| it.p_type(LE) == elf::PT_LOAD && is_wanted(it)).filter_map(|segment| {
            let end = segment.p_vaddr(LE).checked_add(segment.p_memsz(LE))?.checked_next_multiple_of(page_size())?;
            Some(segment.p_vaddr(LE) / page_size() * page_size()..end)
        })
    }

    /// The file's contents from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        self.segments().iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD).find_map(|segment| {
            let rest =
                segment.data(LE, self.bytes()).ok()?.get(address.checked_sub(segment.p_vaddr(LE))? as usize..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    /// A section's addresses, and its place in [`bytes`](Self::bytes).
    pub(super) fn section(&self, name: &str) -> Option<(Range<u64>, Range<usize>)> {
        let (_, section) = self.main.sections().section_by_name(LE, name.as_bytes())?;
        let size = section.data(LE, self.bytes()).ok().filter(|data| !data.is_empty())?.len();
        let (address, offset) = (section.sh_addr(LE), section.sh_offset(LE) as usize);
        Some((address..address.checked_add(size as u64)?, offset..offset + size))
    }

    /// Its DWARF, from a server if it is nowhere else.
    pub(super) fn dwarf(&self) -> Option<Loader> {
        let mut own = self.debug.iter().map(|debug| &debug.file).chain([&self.main]).filter(|file| file.has_dwarf());
        let fetched;
        let file = match own.next() {
            Some(file) => file,
            None => {
                fetched = debug_file::from_debuginfod(self.main.build_id()?, true)?;
                &fetched
            }
        };
        let supplement = debug_file::supplement(file).map(|supplement| supplement.path);
        file.with_path(|path| Loader::new_with_sup(path, supplement).ok())
    }
}

fn is_systems(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// The files that a run has loaded.
#[derive(Default)]
pub struct Binaries {
    open: HashMap<Stamp, Arc<Binary>>,
    opened: u32,
    /// How many were in use when they were last counted.
    in_use: usize,
}

impl Binaries {
    /// `file` as a binary, or `None` if it is not ELF at all. It is at `path`, and the program knows it as `name`.
    pub fn open(&mut self, file: &File, path: &Path, name: &Path) -> io::Result<Option<Arc<Binary>>> {
        let stamp = file.metadata()?.into();
        if let Some(binary) = self.open.get(&stamp) {
            return Ok(Some(Arc::clone(binary)));
        }
        let main = Mapped::new(file, path.to_owned())?;
        if !main.bytes.starts_with(&elf::ELFMAG) {
            return Ok(None);
        }
        if !Header::parse(&*main.bytes).is_ok_and(|header| header.e_machine(LE) == arch::MACHINE) {
            return Err(io::Error::other(format!("it is not a 64-bit file for {}", arch::NAME)));
        }
        if self.open.len() >= KEPT_FILES + 2 * self.in_use {
            self.open.retain(|_, binary| Arc::strong_count(binary) > 1 || Arc::strong_count(&binary.module) > 1);
            self.in_use = self.open.len();
        }
        self.opened += 1;
        let module = Arc::new(Module { id: self.opened, path: path.to_owned() });
        // The debug files of all the system's libraries would be gigabytes to download.
        let debug = DebugFile::find(&main, name, !main.has_symbol_table() && !is_systems(path));
        let mini_debug = (!main.has_symbol_table()).then(|| main.mini_debug_info()).flatten();
        let binary = Arc::new(Binary { module, main, debug, mini_debug });
        self.open.insert(stamp, Arc::clone(&binary));
        Ok(Some(binary))
    }

    /// The file behind a frame, unless it has been overwritten since.
    pub(super) fn get(&self, module: &Module) -> Option<&Binary> {
        let binary = self.open.values().find(|binary| binary.module.id == module.id)?;
        (binary.main.is_intact() && binary.debug.as_ref().is_none_or(|debug| debug.file.is_intact())).then_some(binary)
    }
}
