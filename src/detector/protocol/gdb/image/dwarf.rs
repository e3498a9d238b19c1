//! The functions of an ELF image that has them only in its DWARF, as Mono's do. Their `.text` is empty.

use std::ops::Range;

use addr2line::gimli::{self, Dwarf, EndianSlice, LittleEndian, Unit};
use object::LittleEndian as LE;
use object::read::elf::{SectionHeader, SectionTable};

use super::{add_function, coalesce, set_code};
use crate::detector::trace::{Address, Image};
use crate::elf::Header;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Fills in the code of `image`, and its functions if its symbols have named none.
pub fn read(bytes: &[u8], sections: &SectionTable<'_, Header>, image: &mut Image, is_mapped: impl Fn(Address) -> bool) {
    let section = |name: &str| sections.section_by_name(LE, name.as_bytes()).map(|(_, section)| section);
    // These addresses are still offsets.
    if section(".rela.debug_info").is_some() {
        return;
    }
    let contents = |name| section(name).and_then(|section| section.data(LE, bytes).ok()).unwrap_or_default();
    let Ok(dwarf) =
        Dwarf::load(|id| Ok::<_, std::convert::Infallible>(EndianSlice::new(contents(id.name()), LittleEndian)));

    let (mut code, has_names) = (Vec::new(), image.function_count > 0);
    for_each_function(&dwarf, |name, range| {
        if is_mapped(Address(range.start)) {
            code.push(range);
            if !has_names {
                add_function(image, name);
            }
        }
    });
    set_code(image, coalesce(code));
}

/// A debugger, too, keeps what it has read up to a flaw.
pub fn for_each_function(dwarf: &Dwarf<Slice<'_>>, mut each: impl FnMut(&[u8], Range<u64>)) {
    let mut headers = dwarf.units();
    while let Some(unit) = headers.next().ok().flatten().and_then(|header| dwarf.unit(header).ok()) {
        functions(dwarf, &unit).for_each(|(name, code)| each(name, code));
    }
}

/// The name and the code of each of a unit's functions.
pub fn functions<'a>(dwarf: &Dwarf<Slice<'a>>, unit: &Unit<Slice<'a>>) -> impl Iterator<Item = (&'a [u8], Range<u64>)> {
    let mut entries = unit.entries();
    std::iter::from_fn(move || {
        loop {
            let entry = entries.next_dfs().ok()??;
            if entry.tag() == gimli::DW_TAG_subprogram
                && let Some(range) =
                    dwarf.die_ranges(unit, entry).ok()?.next().ok()?.filter(|range| range.begin < range.end)
            {
                let name = entry.attr_value(gimli::DW_AT_name).and_then(|name| dwarf.attr_string(unit, name).ok());
                let name = name.map(|name| name.slice()).filter(|name| !name.is_empty());
                return Some((name.unwrap_or(b"?"), range.begin..range.end));
            }
        }
    })
}
