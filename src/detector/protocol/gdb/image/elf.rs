//! An ELF image's functions and code, from its symbols and sections.

use std::ops::Range;

use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, SectionIndex, StringTable, elf};

use super::{add_function, coalesce, dwarf, set_code};
use crate::detector::trace::{Address, Image};
use crate::elf::{Header, Section, code_range};

/// ELF for 32-bit or big-endian machines is for some other reader. An image may be cut even inside its magic number.
pub fn is_native(bytes: &[u8]) -> bool {
    let has_magic = bytes.starts_with(&elf::ELFMAG) || elf::ELFMAG.starts_with(bytes);
    has_magic && !matches!(bytes, [_, _, _, _, 1, 1 | 2, ..] | [_, _, _, _, 2, 2, ..])
}

/// Fills in `image`, and adds its live parts to `live`.
pub fn read(
    bytes: &[u8],
    image: &mut Image,
    live: &mut Vec<Range<usize>>,
    is_mapped: impl Fn(Address) -> bool,
) -> object::Result<()> {
    let header = Header::parse(bytes)?;
    header.program_headers(LE, bytes)?;
    let headers = header.section_headers(LE, bytes)?;
    if header.e_shstrndx(LE).0 != 0 {
        header.section_strings(LE, bytes, headers)?;
    }
    for section in headers.iter().filter(|section| section.sh_type(LE) != elf::SHT_NULL) {
        // Debuggers read what is loaded from the process, and only warn if the image lacks it.
        let is_loaded = section.sh_flags(LE).contains(elf::SHF_ALLOC) && section.sh_type(LE) == elf::SHT_PROGBITS;
        let contents = section.data(LE, bytes).or_else(|error| if is_loaded { Ok(&[]) } else { Err(error) })?;
        let (size, offset) = (contents.len(), section.sh_offset(LE));
        let changes = section.sh_flags(LE).intersects(elf::SHF_WRITE | elf::SHF_EXECINSTR);
        if changes && size > 0 && Address(section.sh_addr(LE)) == image.address.offset(offset) {
            live.push(offset as usize..offset as usize + size);
        }
    }

    // A section may span a whole arena that other images use too, so its functions are trusted before it.
    let (mut code, mut described) = (Vec::new(), vec![false; headers.len()]);
    for_each_function(bytes, |name, place| {
        add_function(image, name);
        if let Some((home, range)) = place {
            described[home] = true;
            code.push(range);
        }
    })?;
    code.extend(headers.iter().zip(described).filter(|(_, described)| !described).filter_map(|(s, _)| code_range(s)));

    let code = coalesce(code);
    // A shared object that was never relocated gives offsets, and those of any two such images would overlap.
    if header.e_type(LE) != elf::ET_DYN || code.first().is_some_and(|range| is_mapped(Address(range.start))) {
        set_code(image, code);
    }
    if image.code.is_empty()
        && let Ok(sections) = header.sections(LE, bytes)
    {
        dwarf::read(bytes, &sections, image, is_mapped);
    }
    Ok(())
}

/// Gives each function's name, and its section's index and its addresses if it has been loaded.
pub fn for_each_function(bytes: &[u8], mut each: impl FnMut(&[u8], Option<(usize, Range<u64>)>)) -> object::Result<()> {
    let headers = Header::parse(bytes)?.section_headers(LE, bytes)?;
    let symbols = SectionTable::<Header>::new(headers, StringTable::default()).symbols(LE, bytes, elf::SHT_SYMTAB)?;
    for (index, symbol) in symbols.enumerate().filter(|(_, s)| s.st_type() == elf::STT_FUNC && !s.is_undefined(LE)) {
        let place = || {
            let SectionIndex(home) = symbols.symbol_section(LE, symbol, index).ok()??;
            let (section, value) = (code_range(headers.get(home)?)?, symbol.st_value(LE));
            let start = if section.contains(&value) { value } else { section.start.saturating_add(value) };
            let end = start.saturating_add(symbol.st_size(LE));
            (start < end && end <= section.end).then_some((home, start..end))
        };
        each(symbols.symbol_name(LE, symbol).unwrap_or(b"?"), place());
    }
    Ok(())
}

/// Whether this was a header before an allocator put its own links at the start.
pub fn was_native(bytes: &[u8]) -> bool {
    let sizes = |header: &Header| (header.e_ehsize.get(LE).into(), header.e_shentsize(LE).into());
    object::from_bytes(bytes).is_ok_and(|(header, _)| sizes(header) == (size_of::<Header>(), size_of::<Section>()))
}
