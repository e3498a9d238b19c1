//! The ELF that both halves of the crate read: its header types, and where an image's sections are loaded.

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
