//! One ELF file in our memory, and its symbol tables.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use memmap2::{Mmap, MmapMut};
use object::read::elf::{
    ElfFile64, FileHeader, GnuHashTable, SectionHeader, SectionTable, Sym, SymbolTable, VersionTable,
};
use object::{LittleEndian as LE, Object, elf};
use xxhash_rust::xxh3::xxh3_64;

use super::truncation;
use crate::elf::Header;
use crate::shared_library::file_in_memory;

/// No more than this is unpacked from `.gnu_debugdata`.
const MINI_DEBUG_LIMIT: u64 = 256 << 20;

/// Changes whenever a file's contents may have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(meta: Metadata) -> Self {
        Self { inode: (meta.dev(), meta.ino()), size: meta.size(), modified: (meta.mtime(), meta.mtime_nsec()) }
    }
}

/// A mapped file. It takes no file descriptor, and can still be read after the program has deleted it.
pub(super) struct Mapped {
    pub path: PathBuf,
    /// `None` for one that was unpacked from another.
    stamp: Option<Stamp>,
    pub bytes: Mmap,
    /// A byte for the name of each symbol in `.symtab`, and in `.dynsym`. A search reads only the names that may match.
    digests: [OnceLock<Vec<u8>>; 2],
}

impl Mapped {
    pub fn new(file: &File, path: PathBuf) -> io::Result<Self> {
        Ok(Self {
            stamp: Some(file.metadata()?.into()),
            path,
            bytes: truncation::map(file)?,
            digests: Default::default(),
        })
    }

    pub fn open(path: PathBuf) -> Option<Self> {
        Self::new(&File::open(Some(&path).filter(|path| path.is_file())?).ok()?, path).ok()
    }

    /// The symbols that Fedora and its relatives leave in a stripped file, as a compressed ELF file.
    pub fn mini_debug_info(&self) -> Option<Self> {
        let (_, section) = self.sections().section_by_name(LE, b".gnu_debugdata")?;
        let (packed, mut unpacked) = (section.data(LE, &*self.bytes).ok()?, Vec::new());
        lzma_rust2::XzReader::new(packed, true).take(MINI_DEBUG_LIMIT).read_to_end(&mut unpacked).ok()?;
        let mut bytes = MmapMut::map_anon(unpacked.len()).ok()?;
        bytes.copy_from_slice(&unpacked);
        Some(Self {
            path: self.path.clone(),
            stamp: None,
            bytes: bytes.make_read_only().ok()?,
            digests: Default::default(),
        })
    }

    fn stamp_at_path(&self) -> Option<Stamp> {
        self.path.metadata().ok().map(Stamp::from)
    }

    /// Whether it has not been written to since it was mapped. One that has been deleted or replaced cannot be.
    pub fn is_intact(&self) -> bool {
        self.stamp.zip(self.stamp_at_path()).is_none_or(|(then, now)| then == now || then.inode != now.inode)
    }

    /// Lends `user` a path that leads to these very bytes, even if another file has taken their name.
    pub fn with_path<T>(&self, user: impl FnOnce(&Path) -> Option<T>) -> Option<T> {
        if self.stamp == self.stamp_at_path() {
            return user(&self.path);
        }
        let copy = file_in_memory("jitsan-symbols", &self.bytes).ok()?;
        user(format!("/proc/self/fd/{}", copy.as_raw_fd()).as_ref())
    }

    pub fn elf(&self) -> Option<ElfFile64<'_, LE>> {
        ElfFile64::parse(&*self.bytes).ok()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.elf()?.build_id().ok()?.filter(|id| id.len() > 1)
    }

    pub fn has_symbol_table(&self) -> bool {
        !self.symbols(elf::SHT_SYMTAB).is_empty()
    }

    pub fn has_dwarf(&self) -> bool {
        [&b".debug_info"[..], b".zdebug_info"].iter().any(|name| self.sections().section_by_name(LE, name).is_some())
    }

    pub fn sections(&self) -> SectionTable<'_, Header> {
        Header::parse(&*self.bytes).and_then(|header| header.sections(LE, &*self.bytes)).unwrap_or_default()
    }

    pub fn symbols(&self, kind: elf::SectionType) -> SymbolTable<'_, Header> {
        self.sections().symbols(LE, &*self.bytes, kind).unwrap_or_default()
    }

    /// The symbols called `name`, with their indices.
    pub fn find(&self, kind: elf::SectionType, name: &str) -> Vec<(usize, &elf::Sym64<LE>)> {
        let Some(hashes) = self.hashes(kind) else { return self.search(kind, name) };
        // The hash table leaves out the symbols at the start, which are the imports.
        let table = self.symbols(kind);
        let unhashed = table.iter().enumerate().take(hashes.symbol_base() as usize);
        let named = unhashed.filter(|(_, symbol)| table.symbol_name(LE, symbol) == Ok(name.as_bytes()));
        named.chain(self.look_up(&hashes, name)).collect()
    }

    /// The definitions of `name`.
    pub fn defined(&self, kind: elf::SectionType, name: &str) -> Vec<&elf::Sym64<LE>> {
        let found = match self.hashes(kind) {
            Some(hashes) => Vec::from_iter(self.look_up(&hashes, name)),
            None => self.search(kind, name),
        };
        found.into_iter().map(|(_, it)| it).filter(|it| !it.is_undefined(LE)).collect()
    }

    /// The dynamic linker's hash table, which finds an exported symbol without a search.
    fn hashes(&self, kind: elf::SectionType) -> Option<GnuHashTable<'_, Header>> {
        let table = (kind == elf::SHT_DYNSYM).then(|| self.sections().gnu_hash(LE, &*self.bytes))?;
        table.ok()?.map(|(hashes, _)| hashes)
    }

    fn look_up<'a>(&'a self, hashes: &GnuHashTable<'a, Header>, name: &str) -> Option<(usize, &'a elf::Sym64<LE>)> {
        let (name, symbols) = (name.as_bytes(), self.symbols(elf::SHT_DYNSYM));
        let found = hashes.find(LE, name, elf::gnu_hash(name), None, &symbols, &VersionTable::default());
        found.map(|(index, symbol)| (index.0, symbol))
    }

    fn search(&self, kind: elf::SectionType, name: &str) -> Vec<(usize, &elf::Sym64<LE>)> {
        let table = self.symbols(kind);
        let name_of = |symbol| table.symbol_name(LE, symbol).unwrap_or_default();
        let digests = self.digests[usize::from(kind == elf::SHT_DYNSYM)]
            .get_or_init(|| table.iter().map(|symbol| digest(name_of(symbol))).collect());
        let likely = memchr::memchr_iter(digest(name.as_bytes()), digests);
        let symbols = likely.filter_map(|index| Some((index, table.symbols().get(index)?)));
        symbols.filter(|(_, symbol)| name_of(symbol) == name.as_bytes()).collect()
    }
}

fn digest(name: &[u8]) -> u8 {
    xxh3_64(name) as u8
}
