//! The functions of an ELF image that has them only in its DWARF, as Mono's do. Their `.text` is empty.

use std::ops::Range;

use addr2line::gimli::{self, Dwarf, EndianSlice, LittleEndian};
use object::LittleEndian as LE;
use object::read::elf::{SectionHeader, SectionTable};

use super::{add_function, coalesce, set_code};
use crate::detector::trace::{Address, Image};
use crate::elf::Header;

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
    // A debugger, too, keeps what it has read up to a flaw.
    let _ = for_each_function(&dwarf, |name, range| {
        if is_mapped(Address(range.start)) {
            code.push(range);
            if !has_names {
                add_function(image, name);
            }
        }
    });
    set_code(image, coalesce(code));
}

pub fn for_each_function(
    dwarf: &Dwarf<EndianSlice<'_, LittleEndian>>,
    mut each: impl FnMut(&[u8], Range<u64>),
) -> gimli::Result<()> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() == gimli::DW_TAG_subprogram
                && let Some(range) = dwarf.die_ranges(&unit, entry)?.next()?.filter(|range| range.begin < range.end)
            {
                let name = entry.attr_value(gimli::DW_AT_name).and_then(|name| dwarf.attr_string(&unit, name).ok());
                each(
                    name.map(|name| name.slice()).filter(|name| !name.is_empty()).unwrap_or(b"?"),
                    range.begin..range.end,
                );
            }
        }
    }
    Ok(())
}
