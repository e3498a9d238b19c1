//! The ELF that both halves of the crate read: its header types, where an image's sections are loaded, and their contents.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym};

pub type Header = FileHeader64<LE>;
pub type Section = SectionHeader64<LE>;

/// Where the image says its code and data are. An image that is not 64-bit little-endian ELF says nothing.
///
/// Data counts because gdb ignores a section that overlaps an older one of any kind.
pub fn loaded_ranges(image: &[u8]) -> impl Iterator<Item = Range<u64>> {
    sections(image).iter().filter_map(loaded_range)
}

pub fn code_ranges(image: &[u8]) -> impl Iterator<Item = Range<u64>> {
    sections(image).iter().filter_map(code_range)
}

fn sections(image: &[u8]) -> &[Section] {
    Header::parse(image).and_then(|header| header.section_headers(LE, image)).unwrap_or_default()
}

/// An image's section headers, to be changed in place.
pub fn sections_mut(image: &mut [u8]) -> Option<&mut [Section]> {
    let header = Header::parse(&*image).ok()?;
    let (start, count) = (header.e_shoff(LE) as usize, header.section_headers(LE, &*image).ok()?.len());
    Some(object::pod::slice_from_bytes_mut(image.get_mut(start..)?, count).ok()?.0)
}

/// Writes into an object where each of its sections has been loaded. Without an address, or with 0, a section keeps
/// the one that it has.
pub fn place(object: &mut Vec<u8>, addresses: &[u64]) -> Result<(), &'static str> {
    let sections = sections_mut(object).ok_or("only a 64-bit ELF object can take addresses")?;
    if !addresses.is_empty() && addresses.len() != sections.len() {
        return Err("there must be one address for each of the object's sections");
    }
    for (index, section) in sections.iter_mut().enumerate().filter(|(_, it)| it.sh_flags(LE).contains(elf::SHF_ALLOC)) {
        match addresses.get(index) {
            Some(&address @ 1..) => section.sh_addr.set(LE, address),
            _ if section.sh_addr(LE) != 0 => {}
            // gdb would put a section that has not been loaded at 0, where those of all such images overlap.
            _ => section.sh_flags.set(LE, elf::SectionFlags(section.sh_flags(LE).0 & !elf::SHF_ALLOC.0)),
        }
    }
    ensure_loaded_text(object);
    Ok(())
}

/// Gives the first loaded code the name `.text`, unless a loaded section has it. It gives `None` if it changes nothing.
///
/// gdb takes every function to be in the first `.text`, or else in the first section, and from version 15 on it crashes if
/// that is not loaded. So it is when each function has a section of its own.
pub fn ensure_loaded_text(object: &mut Vec<u8>) -> Option<()> {
    let bytes = object.as_slice();
    let header = Header::parse(bytes).ok()?;
    let table = header.sections(LE, bytes).ok()?;
    if table.section_by_name(LE, b".text").is_some_and(|(_, text)| text.sh_flags(LE).contains(elf::SHF_ALLOC)) {
        return None;
    }
    let code = table.iter().position(|section| code_range(section).is_some())?;
    let is_text = |section| table.section_name(LE, section) == Ok(b".text");
    let in_the_way = Vec::from_iter((0..code).zip(table.iter()).filter(|(_, it)| is_text(it)).map(|(index, _)| index));
    let names_index = header.section_strings_index(LE, bytes).ok()?;
    let old_names = table.section(names_index).ok()?.data(LE, bytes).ok()?;
    let (name, names_at) = (u32::try_from(old_names.len()).ok()?, bytes.len() as u64);
    let names = [old_names, b".text\0"].concat();

    object.extend(&names);
    let sections = sections_mut(object)?;
    sections[names_index.0].sh_offset.set(LE, names_at);
    sections[names_index.0].sh_size.set(LE, names.len() as u64);
    sections[code].sh_name.set(LE, name);
    for index in in_the_way {
        // This leaves out the dot.
        sections[index].sh_name.set(LE, name.saturating_add(1));
    }
    Some(())
}

/// The name and the addresses of each function in a loaded section, by address and with one name for each.
pub fn functions(image: &[u8]) -> Vec<(&[u8], Range<u64>)> {
    let Ok(header) = Header::parse(image) else { return Vec::new() };
    let sections = sections(image);
    let symbols = SectionTable::<Header>::new(sections, Default::default()).symbols(LE, image, elf::SHT_SYMTAB);
    let symbols = symbols.unwrap_or_default();
    let function = |(index, symbol): (_, &elf::Sym64<LE>)| {
        let home = code_range(sections.get(symbols.symbol_section(LE, symbol, index).ok()??.0)?)?;
        let start = symbol.st_value(LE).checked_add(if header.e_type(LE) == elf::ET_REL { home.start } else { 0 })?;
        let (name, end) = (symbols.symbol_name(LE, symbol).ok()?, start.checked_add(symbol.st_size(LE))?);
        (!name.is_empty() && home.start <= start && start < end && end <= home.end).then_some((name, start..end))
    };
    let is_code = |(_, symbol): &(_, &elf::Sym64<LE>)| [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type());
    let mut functions = Vec::from_iter(symbols.enumerate().filter(is_code).filter_map(function));
    // Of a function's aliases, the global ones come last, and are the ones to keep.
    functions.reverse();
    functions.sort_by_key(|(_, code)| code.start);
    functions.dedup_by_key(|(_, code)| code.start);
    functions
}

/// A C++ or Rust symbol as it was written in the source. Any other comes back as it is.
pub fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    // C++'s demangler also takes bare types, and would turn a function called `f` into `float`.
    if name.starts_with("_Z") || name.starts_with("_R") {
        return addr2line::demangle_auto(name, None).into_owned();
    }
    name.into_owned()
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
pub fn relocated(bytes: &[u8], name: &str) -> Option<(u64, Vec<u8>)> {
    let header = Header::parse(bytes).ok()?;
    let sections = header.sections(LE, bytes).ok()?;
    // Each type unit has a section of the usual name too, in a group.
    let is_wanted = |section: &Section| {
        sections.section_name(LE, section) == Ok(name.as_bytes()) && !section.sh_flags(LE).contains(elf::SHF_GROUP)
    };
    let (index, section) = sections.enumerate().find(|(_, section)| is_wanted(section))?;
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
