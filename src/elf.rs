//! The ELF that both halves of the crate read: its header types, where an image's sections are loaded, and their contents.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};

pub type Header = FileHeader64<LE>;
pub type Section = SectionHeader64<LE>;

/// Where the image says its code and data are. An image that is not 64-bit little-endian ELF says nothing.
///
/// Data counts because gdb ignores a section that overlaps an older one of any kind.
pub fn loaded_ranges(image: &[u8]) -> impl Iterator<Item = Range<u64>> {
    sections(image).iter().filter_map(loaded_range)
}

#[allow(dead_code, reason = "only the loom model and `jitsan run` need it")]
pub fn code_ranges(image: &[u8]) -> impl Iterator<Item = Range<u64>> {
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
pub fn code_range(section: &Section) -> Option<Range<u64>> {
    loaded_range(section).filter(|_| section.sh_flags(LE).contains(elf::SHF_EXECINSTR))
}

/// A section's address and its contents. LLVM gives the sections their addresses, and leaves relocating to debuggers.
#[cfg(any(feature = "cli", feature = "_jit"))]
pub fn relocated(bytes: &[u8], name: &str) -> Option<(u64, Vec<u8>)> {
    use object::read::elf::{Rela, Sym};

    let header = Header::parse(bytes).ok()?;
    let sections = header.sections(LE, bytes).ok()?;
    let (index, section) = sections.section_by_name(LE, name.as_bytes())?;
    if section.sh_flags(LE).contains(elf::SHF_COMPRESSED) {
        return None;
    }
    let (address, mut contents) = (section.sh_addr(LE), section.data(LE, bytes).ok()?.to_vec());
    let mut tables = sections.iter().filter(|table| header.e_type(LE) == elf::ET_REL && table.info_link(LE) == index);
    if let Some((relocations, symbols)) = tables.find_map(|table| table.rela(LE, bytes).ok()?) {
        let symbols = sections.symbol_table_by_index(LE, bytes, symbols).ok()?;
        let mut apply = |relocation: &elf::Rela64<LE>| {
            let (number, offset) = (relocation.symbol(LE, false)?, relocation.r_offset(LE));
            let symbol = symbols.symbol(number).ok()?;
            let home = symbols.symbol_section(LE, symbol, number).ok()?.and_then(|home| sections.section(home).ok());
            let start = home.map_or(0, |home| home.sh_addr(LE)).wrapping_add(symbol.st_value(LE));
            let (place, target) =
                (contents.get_mut(offset as usize..)?, start.wrapping_add_signed(relocation.r_addend(LE)));
            crate::arch::relocate(relocation.r_type(LE, false), place, address.wrapping_add(offset), target)
        };
        // The others are for things that no stack needs, such as a thread's variable.
        relocations.iter().for_each(|relocation| _ = apply(relocation));
    }
    Some((address, contents))
}
