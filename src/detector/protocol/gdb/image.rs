//! Reads what an image says of itself. The bytes come from the program and may be anything.

use std::ops::Range;

use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, SectionIndex, StringTable, elf};

use crate::detector::symbolize::demangle;
use crate::detector::trace::{Address, Image, ImageDefect};
use crate::elf::{Header, code_range};

/// How many of an image's functions are named in reports, and how long a name may be.
const NAMED_FUNCTIONS: usize = 3;
const NAME_LIMIT: usize = 512;

/// Functions this close together are taken as one stretch of code. Compilers pad them to 16 bytes.
const PADDING: u64 = 16;

/// The parts of an image that the program runs or writes in place, as offsets. They may change.
pub type LiveParts = Box<[Range<usize>]>;

/// Describes the image at `address`. `is_mapped` says whether the program has memory at an address.
///
/// The live parts are zeroed in `bytes`.
pub fn inspect(address: Address, bytes: &mut [u8], is_mapped: impl Fn(Address) -> bool) -> (Image, LiveParts) {
    let mut image = Image { address, size: bytes.len() as u64, ..Image::default() };
    let mut live = Vec::new();
    // Other formats, and ELF for 32-bit or big-endian machines, are for some other reader.
    let foreign = matches!(bytes, [_, _, _, _, 1, 1 | 2, ..] | [_, _, _, _, 2, 2, ..]);
    if bytes.starts_with(&elf::ELFMAG)
        && !foreign
        && let Err(error) = read_elf(bytes, &mut image, &mut live, is_mapped)
    {
        image.defect = Some(ImageDefect::Malformed(error.to_string()));
    }
    let live = coalesce(live, |end| end).into();
    image.fingerprint = fingerprint(bytes, &live);
    (image, live)
}

pub fn fingerprint(bytes: &mut [u8], live: &LiveParts) -> u64 {
    live.iter().for_each(|part| bytes.get_mut(part.clone()).unwrap_or_default().fill(0));
    xxhash_rust::xxh3::xxh3_64(bytes)
}

fn read_elf(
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
        let (size, offset) = (section.data(LE, bytes)?.len(), section.sh_offset(LE));
        let changes = section.sh_flags(LE).intersects(elf::SHF_WRITE | elf::SHF_EXECINSTR);
        if changes && size > 0 && Address(section.sh_addr(LE)) == image.address.offset(offset) {
            live.push(offset as usize..offset as usize + size);
        }
    }

    // A section may span a whole arena that other images use too, so its functions are trusted before it.
    let symbols = SectionTable::<Header>::new(headers, StringTable::default()).symbols(LE, bytes, elf::SHT_SYMTAB)?;
    let (mut code, mut described) = (Vec::new(), vec![false; headers.len()]);
    for (index, symbol) in symbols.enumerate().filter(|(_, s)| s.st_type() == elf::STT_FUNC && !s.is_undefined(LE)) {
        image.function_count += 1;
        if image.functions.len() < NAMED_FUNCTIONS {
            let name = symbols.symbol_name(LE, symbol).unwrap_or(b"?");
            image.functions.push(demangle(&name[..name.len().min(NAME_LIMIT)]));
        }
        let Ok(Some(SectionIndex(home))) = symbols.symbol_section(LE, symbol, index) else { continue };
        let Some(section) = headers.get(home).and_then(code_range) else { continue };
        let value = symbol.st_value(LE);
        let start = if section.contains(&value) { value } else { section.start.saturating_add(value) };
        let end = start.saturating_add(symbol.st_size(LE));
        if start < end && end <= section.end {
            described[home] = true;
            code.push(start..end);
        }
    }
    code.extend(headers.iter().zip(described).filter(|(_, described)| !described).filter_map(|(s, _)| code_range(s)));

    let code = coalesce(code, |end| end.saturating_add(PADDING - 1));
    // A shared object that was never relocated gives offsets, and those of any two such images would overlap.
    if header.e_type(LE) != elf::ET_DYN || code.first().is_some_and(|range| is_mapped(Address(range.start))) {
        image.code = code.into_iter().map(|range| Address(range.start)..Address(range.end)).collect();
    }
    Ok(())
}

/// Sorts ranges, and joins each to the one before if it starts within `reach` of that one's end.
fn coalesce<T: Ord + Copy>(mut ranges: Vec<Range<T>>, reach: impl Fn(T) -> T) -> Vec<Range<T>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= reach(kept.end);
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    ranges
}
