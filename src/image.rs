//! Images: the in-memory object files that describe JIT code to a debugger.

use std::ops::Range;

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::pod::{bytes_of, bytes_of_slice};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, U16, U32, U64};

pub(crate) type Header = FileHeader64<LE>;
pub(crate) type Section = SectionHeader64<LE>;

/// Builds the smallest image that lets a debugger call the machine code at `code` by `name`.
///
/// It suits a JIT that emits no object file of its own. It has no line numbers and no unwind tables. A name ends at its
/// first NUL, as all ELF names do.
///
/// ```
/// let image = jitsan::image::for_function("add", 0x7000_0000..0x7000_0020);
/// assert!(image.starts_with(b"\x7fELF"));
/// ```
pub fn for_function(name: &str, code: Range<u64>) -> Vec<u8> {
    const NAMES: &[u8] = b"\0.text\0.symtab\0.strtab\0";
    const SECTIONS: u16 = 4;
    const SYMBOLS_AT: usize = size_of::<Header>() + SECTIONS as usize * size_of::<Section>();
    const STRINGS_AT: usize = SYMBOLS_AT + 2 * size_of::<Sym64<LE>>();

    let size = code.end.saturating_sub(code.start);
    let strings = [NAMES, name.as_bytes(), b"\0"].concat();
    let section = |name: u32, kind: elf::SectionType, offset: usize, size: u64| Section {
        sh_name: U32::new(LE, name),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset: U64::new(LE, offset as u64),
        sh_size: U64::new(LE, size),
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::default(),
        sh_entsize: U64::default(),
    };
    let sections: [Section; SECTIONS as usize] = [
        section(0, elf::SHT_NULL, 0, 0),
        Section {
            sh_flags: U64::new(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR),
            sh_addr: U64::new(LE, code.start),
            ..section(1, elf::SHT_NOBITS, 0, size)
        },
        Section {
            sh_link: U32::new(LE, 3),
            sh_info: U32::new(LE, 1),
            sh_entsize: U64::new(LE, size_of::<Sym64<LE>>() as u64),
            ..section(7, elf::SHT_SYMTAB, SYMBOLS_AT, (STRINGS_AT - SYMBOLS_AT) as u64)
        },
        section(15, elf::SHT_STRTAB, STRINGS_AT, strings.len() as u64),
    ];
    let function = Sym64 {
        st_name: U32::new(LE, NAMES.len() as u32),
        st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
        st_shndx: U16::new(LE, elf::SymbolSection(1)),
        st_size: U64::new(LE, size),
        ..Sym64::default()
    };
    let header = Header {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_REL),
        e_machine: U16::new(LE, elf::EM_X86_64),
        e_version: U32::new(LE, 1),
        e_entry: U64::default(),
        e_phoff: U64::default(),
        e_shoff: U64::new(LE, size_of::<Header>() as u64),
        e_flags: U32::default(),
        e_ehsize: U16::new(LE, size_of::<Header>() as u16),
        e_phentsize: U16::default(),
        e_phnum: U16::default(),
        e_shentsize: U16::new(LE, size_of::<Section>() as u16),
        e_shnum: U16::new(LE, SECTIONS),
        e_shstrndx: U16::new(LE, elf::SymbolSection(3)),
    };
    [bytes_of(&header), bytes_of_slice(&sections), bytes_of_slice(&[Sym64::default(), function]), &strings].concat()
}

/// Where the image says its code and data are. An image that is not 64-bit little-endian ELF says nothing.
///
/// Data counts because gdb ignores a section that overlaps an older one of any kind.
pub(crate) fn loaded_ranges(image: &[u8]) -> impl Iterator<Item = Range<u64>> {
    sections(image).iter().filter_map(loaded_range)
}

#[allow(dead_code, reason = "only the loom model needs it")]
pub(crate) fn code_ranges(image: &[u8]) -> impl Iterator<Item = Range<u64>> {
    sections(image).iter().filter_map(code_range)
}

fn sections(image: &[u8]) -> &[Section] {
    Header::parse(image).and_then(|header| header.section_headers(LE, image)).unwrap_or_default()
}

fn loaded_range(section: &Section) -> Option<Range<u64>> {
    let start = section.sh_addr(LE);
    let end = start.checked_add(section.sh_size(LE))?;
    // A thread-local section's address is only that of its template.
    let is_loaded = section.sh_flags(LE).contains(elf::SHF_ALLOC) && !section.sh_flags(LE).contains(elf::SHF_TLS);
    (is_loaded && start != 0 && start < end).then_some(start..end)
}

/// Where a section is loaded, if it holds code and has been given an address.
pub(crate) fn code_range(section: &Section) -> Option<Range<u64>> {
    loaded_range(section).filter(|_| section.sh_flags(LE).contains(elf::SHF_EXECINSTR))
}
