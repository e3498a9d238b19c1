//! ELF files on disk, each opened once, with their separate debug files.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;
use object::read::elf::{
    ElfFile64, FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable, VersionTable,
};
use object::{LittleEndian as LE, Object, elf};

use crate::detector::arch::{self, PAGE};
use crate::detector::trace::Module;
use crate::elf::Header;

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Past this many open files, those that nothing refers to are closed. A build under watch may run thousands.
const OPEN_FILES: usize = 256;

/// Changes whenever a file's contents may have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(meta: Metadata) -> Self {
        Self { inode: (meta.dev(), meta.ino()), size: meta.size(), modified: (meta.mtime(), meta.mtime_nsec()) }
    }
}

/// A mapped file. It stays open, so it can still be read after the program has deleted it.
pub(super) struct Mapped {
    file: File,
    path: PathBuf,
    stamp: Stamp,
    bytes: Mmap,
}

impl Mapped {
    #[expect(unsafe_code, reason = "libraries of 150 MB are searched without being read")]
    fn new(file: File, path: PathBuf) -> io::Result<Self> {
        // SAFETY: rewriting a file that a process has loaded breaks that process too. Once the process is gone,
        // `is_intact` is asked before the bytes are used.
        let bytes = unsafe { Mmap::map(&file)? };
        Ok(Self { stamp: file.metadata()?.into(), file, path, bytes })
    }

    fn is_intact(&self) -> bool {
        self.file.metadata().is_ok_and(|meta| self.stamp == meta.into())
    }

    /// A path that leads to this very file, even if another has taken its name.
    fn current_path(&self) -> PathBuf {
        if self.path.metadata().is_ok_and(|meta| self.stamp == meta.into()) {
            self.path.clone()
        } else {
            format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
        }
    }

    pub(super) fn sections(&self) -> SectionTable<'_, Header> {
        Header::parse(&*self.bytes).and_then(|header| header.sections(LE, &*self.bytes)).unwrap_or_default()
    }

    pub(super) fn symbols(&self, kind: elf::SectionType) -> SymbolTable<'_, Header> {
        self.sections().symbols(LE, &*self.bytes, kind).unwrap_or_default()
    }

    /// The symbols called `name`, with their indices. Most files lack the string, and then no symbol is read.
    pub(super) fn find(&self, kind: elf::SectionType, name: &str) -> Vec<(usize, &elf::Sym64<LE>)> {
        let table = self.symbols(kind);
        let strings = self.sections().section(table.string_section()).and_then(|s| s.data(LE, &*self.bytes));
        let needle = [name.as_bytes(), b"\0"].concat();
        let offsets: Vec<usize> = memchr::memmem::find_iter(strings.unwrap_or_default(), &needle).collect();
        if offsets.is_empty() {
            return Vec::new();
        }
        let named = |symbol: &elf::Sym64<LE>| offsets.binary_search(&(symbol.st_name(LE) as usize)).is_ok();
        table.iter().enumerate().filter(|(_, symbol)| named(symbol)).collect()
    }

    /// The definitions of `name`. The dynamic linker's hash table finds an exported one without a search.
    fn defined(&self, kind: elf::SectionType, name: &str) -> Vec<&elf::Sym64<LE>> {
        let hashes = self.sections().gnu_hash(LE, &*self.bytes).ok().flatten().filter(|_| kind == elf::SHT_DYNSYM);
        let Some((hashes, _)) = hashes else {
            return self.find(kind, name).into_iter().map(|(_, it)| it).filter(|it| !it.is_undefined(LE)).collect();
        };
        let (name, symbols) = (name.as_bytes(), self.symbols(kind));
        let found = hashes.find(LE, name, elf::gnu_hash(name), None, &symbols, &VersionTable::default());
        found.map(|(_, it)| it).filter(|it| !it.is_undefined(LE)).into_iter().collect()
    }

    /// The debug file that gdb would use. One from another build would give wrong addresses, so it must match.
    fn debug_file(&self) -> Option<Self> {
        let elf = ElfFile64::<LE>::parse(&*self.bytes).ok()?;
        let build_id = elf.build_id().ok().flatten().filter(|id| id.len() > 1);
        let link = elf.gnu_debuglink().ok().flatten();

        let mut candidates: Vec<PathBuf> = Vec::new();
        if let Some(id) = build_id {
            let hex = hex::encode(id);
            candidates.push(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", &hex[..2], &hex[2..]).into());
        }
        if let Some(((name, _), folder)) = link.zip(self.path.parent()) {
            let under_root = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
            let folders = [folder.to_owned(), folder.join(".debug"), under_root];
            candidates.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
        }
        let matches = |debug: &Self| match build_id {
            Some(_) => ElfFile64::<LE>::parse(&*debug.bytes).is_ok_and(|elf| elf.build_id() == Ok(build_id)),
            None => link.is_some_and(|(_, checksum)| crc32fast::hash(&debug.bytes) == checksum),
        };
        let open = |path: PathBuf| Self::new(File::open(&path).ok()?, path).ok();
        candidates.into_iter().filter(|path| *path != self.path && path.is_file()).filter_map(open).find(matches)
    }
}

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
    debug: Option<Mapped>,
}

impl Binary {
    pub fn bytes(&self) -> &[u8] {
        &self.main.bytes
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = (&Mapped, elf::SectionType)> {
        let debug = self.debug.iter().map(|debug| (debug, elf::SHT_SYMTAB));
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
        let tables = dynamic.filter_map(|section| section.rela(LE, self.bytes()).ok().flatten());
        // Linkers put the many relative relocations first.
        let mut all = tables.flat_map(|(table, _)| table.iter().rev());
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

    pub(super) fn segments(&self) -> &[elf::ProgramHeader64<LE>] {
        Header::parse(self.bytes()).and_then(|header| header.program_headers(LE, self.bytes())).unwrap_or_default()
    }

    /// What to add to this file's addresses, given that its code is mapped at `start` from `offset`.
    pub fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let code = self.segments().iter().find(|segment| {
            let (from, size) = segment.file_range(LE);
            let is_code = segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_X);
            is_code && (from / PAGE * PAGE..from.saturating_add(size)).contains(&offset)
        })?;
        Some(start.wrapping_sub(offset).wrapping_add(code.p_offset(LE)).wrapping_sub(code.p_vaddr(LE)))
    }

    /// The addresses that the file occupies.
    pub fn span(&self) -> Range<u64> {
        let loads = || self.segments().iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let start = loads().map(|segment| segment.p_vaddr(LE)).min().unwrap_or(0);
        start..loads().map(|segment| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE))).max().unwrap_or(0)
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

    /// Where to read this file's DWARF from.
    pub(super) fn dwarf_path(&self) -> PathBuf {
        self.debug.as_ref().unwrap_or(&self.main).current_path()
    }
}

/// The files that a run has loaded.
#[derive(Default)]
pub struct Binaries {
    open: HashMap<Stamp, Arc<Binary>>,
    opened: u32,
}

impl Binaries {
    /// `file` as a binary, or `None` if it is not ELF at all. `path` is the name that the program knows it by.
    pub fn open(&mut self, file: File, path: &Path) -> io::Result<Option<Arc<Binary>>> {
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
        if self.open.len() >= OPEN_FILES {
            self.open.retain(|_, binary| Arc::strong_count(binary) > 1 || Arc::strong_count(&binary.module) > 1);
        }
        self.opened += 1;
        let module = Arc::new(Module { id: self.opened, path: path.to_owned() });
        let binary = Arc::new(Binary { module, debug: main.debug_file(), main });
        self.open.insert(stamp, Arc::clone(&binary));
        Ok(Some(binary))
    }

    /// The file behind a frame, unless it has been overwritten since.
    pub(super) fn get(&self, module: &Module) -> Option<&Binary> {
        let binary = self.open.values().find(|binary| binary.module.id == module.id)?;
        (binary.main.is_intact() && binary.debug.as_ref().is_none_or(Mapped::is_intact)).then_some(binary)
    }
}
