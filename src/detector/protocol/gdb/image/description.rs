//! An ELF image as gdb and lldb read it, whatever it was meant to say. The bytes may be anything.

use std::ops::Range;

use addr2line::gimli::{self, AttributeValue, Dwarf, EndianSlice, LittleEndian, Unit};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, elf};

use super::dwarf::{self, Slice};
use super::sections::Sections;
use super::{NAME_LIMIT, coalesce};
use crate::detector::protocol::description::Description;
use crate::detector::trace::{Address, Claim, Function, Image, Untruth};
use crate::elf::demangle;

/// `image` is what [`inspect`](super::inspect) has made of these bytes.
pub fn describe(bytes: &[u8], image: &Image) -> Description {
    let sections = Sections::new(bytes);
    let mut description = Description { meant: image.code.first().map(|code| code.start), ..Description::default() };
    read_sections(&sections, &mut description);
    read_symbols(&sections, &mut description);
    if sections.table.section_by_name(LE, b".debug_info").is_some() {
        let dwarf = sections.dwarf();
        read_dwarf(&dwarf.borrow(|section| EndianSlice::new(section, LittleEndian)), &image.code, &mut description);
    }
    let mut rules = sections.frame_rules();
    claim_unless_any_fits(Claim::FrameRules, rules.iter().map(|it| it.code.clone()), &image.code, &mut description);
    // The others are those of functions that were discarded.
    let had_rules = !rules.is_empty();
    rules.retain(|rules| overlaps(&image.code, &rules.code));
    description.has_stray_rules = had_rules && rules.is_empty();
    description.rules = rules.into();
    description
}

fn read_sections(sections: &Sections<'_>, description: &mut Description) {
    let has_no_place = !sections.table.iter().any(|section| crate::elf::code_range(section).is_some());
    for section in sections.table.iter().filter(|section| is_allocated(section) && section.sh_size(LE) > 0) {
        let name = || String::from_utf8_lossy(sections.table.section_name(LE, section).unwrap_or(b"?")).into_owned();
        let is_code = section.sh_flags(LE).contains(elf::SHF_EXECINSTR);
        // If no code has an address, its symbols show that.
        if section.sh_addr(LE) == 0 && !(has_no_place && (is_code || description.meant.is_none())) {
            description.flaws.push(Untruth::AllocatedAtZero { section: name() });
        } else if section.data(LE, sections.bytes).is_err() {
            description.flaws.push(Untruth::MissingBytes { section: name() });
        }
    }
    description.flaws.dedup_by_key(|flaw| std::mem::discriminant(flaw));
}

fn is_allocated(section: &crate::elf::Section) -> bool {
    section.sh_flags(LE).contains(elf::SHF_ALLOC) && !section.sh_flags(LE).contains(elf::SHF_TLS)
}

fn read_symbols(sections: &Sections<'_>, description: &mut Description) {
    let symbols = sections.table.symbols(LE, sections.bytes, elf::SHT_SYMTAB).unwrap_or_default();
    let has_placed_code = sections.table.iter().any(|section| crate::elf::code_range(section).is_some());
    let (mut named, mut claimed, mut homes) = (Vec::new(), Vec::new(), Vec::new());
    for (index, symbol) in
        symbols.enumerate().filter(|(_, it)| ![elf::STT_SECTION, elf::STT_FILE].contains(&it.st_type()))
    {
        let home =
            symbols.symbol_section(LE, symbol, index).ok().flatten().and_then(|home| sections.table.section(home).ok());
        let Some(home) = home.filter(|home| is_allocated(home)) else { continue };
        let (is_function, is_code) =
            (symbol.st_type() == elf::STT_FUNC, home.sh_flags(LE).contains(elf::SHF_EXECINSTR));
        let (section, size) = (Address(home.sh_addr(LE)).span(home.sh_size(LE)), symbol.st_size(LE));
        // A section that is left at 0 beside others has been discarded.
        if !(is_function || is_code) || section.is_empty() || (section.start == Address::NULL && has_placed_code) {
            continue;
        }
        let start = if sections.is_relocatable { section.start } else { Address::NULL }.offset(symbol.st_value(LE));
        let code = if size > 0 { start.span(size) } else { start..section.end };
        if section.contains(&start) {
            named.push(start..code.end.min(section.end));
        } else if size > 0 && is_function {
            homes.push(section.clone());
        }
        if is_function && is_code && !code.is_empty() {
            claimed.push(code.clone());
            if size > 0 && section.contains(&start) {
                let name = symbols.symbol_name(LE, symbol).unwrap_or(b"?");
                description.functions.push(Function { name: demangle(&name[..name.len().min(NAME_LIMIT)]), code });
            }
        }
    }
    description.functions.sort_by_key(|function| function.code.start);
    description.functions.dedup_by_key(|function| function.code.start);
    description.named = coalesce(named);
    description.claims.extend([(Claim::Symbols, coalesce(claimed)), (Claim::Sections, coalesce(homes))]);
}

/// `code` is what the image is meant for.
fn read_dwarf(dwarf: &Dwarf<Slice<'_>>, code: &[Range<Address>], description: &mut Description) {
    let (mut headers, mut units) = (dwarf.units(), Vec::new());
    let mut read_units = || {
        while let Some(header) = headers.next()? {
            units.push(dwarf.unit(header)?);
        }
        Ok(())
    };
    if let Err(error @ (gimli::Error::UnknownVersion(_) | gimli::Error::InvalidAbbreviationCode(_))) = read_units() {
        description.flaws.push(Untruth::UnreadableDwarf { why: error.to_string() });
    }
    if let Some(unit) = units.iter().find(|unit| unit.header.version() < 4 && has_length_for_end(unit)) {
        return description.flaws.push(Untruth::LengthInOldDwarf { version: unit.header.version() });
    }

    let in_memory = |range: gimli::Range| Address(range.begin)..Address(range.end);
    let ranges_of_units = units.iter().flat_map(|unit| {
        let mut ranges = dwarf.unit_ranges(unit).ok();
        std::iter::from_fn(move || ranges.as_mut()?.next().ok()?)
    });
    claim_unless_any_fits(Claim::DebugInfo, ranges_of_units.map(in_memory), code, description);
    let functions = || {
        units
            .iter()
            .flat_map(|unit| dwarf::functions(dwarf, unit))
            .map(|(_, code)| Address(code.start)..Address(code.end))
    };
    claim_unless_any_fits(Claim::DebugInfo, functions(), code, description);
    let rows = units.iter().filter_map(|unit| unit.line_program.clone()).flat_map(|program| {
        let mut rows = program.rows();
        let span = |row: &gimli::LineRow| Address(row.address()).span(u64::from(!row.end_sequence()));
        std::iter::from_fn(move || rows.next_row().ok()?.map(|(_, row)| span(row)))
    });
    claim_unless_any_fits(Claim::LineTable, rows, code, description);

    if description.named != code {
        description.named = coalesce(description.named.iter().cloned().chain(functions()).collect());
    }
}

/// An end that lies below its start can only have been meant as a length.
fn has_length_for_end(unit: &Unit<Slice<'_>>) -> bool {
    let mut entries = unit.entries();
    while let Ok(Some(entry)) = entries.next_dfs() {
        if let Some(AttributeValue::Addr(start)) = entry.attr_value(gimli::DW_AT_low_pc)
            && entry.attr_value(gimli::DW_AT_high_pc).and_then(|end| end.udata_value()).is_some_and(|end| end < start)
        {
            return true;
        }
    }
    false
}

/// Some of a part's addresses may be those of functions that were discarded, so it is in doubt only if all are astray.
fn claim_unless_any_fits(
    claim: Claim,
    ranges: impl Iterator<Item = Range<Address>>,
    code: &[Range<Address>],
    description: &mut Description,
) {
    let mut first = None;
    for range in ranges.filter(|range| !range.is_empty()) {
        if overlaps(code, &range) {
            return;
        }
        first.get_or_insert(range);
    }
    description.claims.extend(first.map(|range| (claim, vec![range])));
}

/// `sorted` are disjoint.
fn overlaps(sorted: &[Range<Address>], range: &Range<Address>) -> bool {
    sorted.get(sorted.partition_point(|it| it.end <= range.start)).is_some_and(|it| it.start < range.end)
}
