//! Images: the in-memory object files that describe JIT code to a debugger.

use std::ops::Range;

use object::build::elf::{Builder, SectionData};
use object::{Endianness, elf};

use crate::arch::MACHINE;

/// Builds the smallest image that lets a debugger call the machine code at `code` by `name`.
///
/// It has no lines and no frame rules, for which there is [`describe`](crate::describe). A name ends at its first NUL, as
/// all ELF names do.
///
/// ```
/// let image = jitsan::image::for_function("add", 0x7000_0000..0x7000_0020);
/// assert!(image.starts_with(b"\x7fELF"));
/// ```
pub fn for_function(name: &str, code: Range<u64>) -> Vec<u8> {
    write(std::slice::from_ref(&code), [(name, code.clone())], &[])
}

/// An image with a section for each of the sorted ranges of `code`, and with those of `contents` that are not empty.
///
/// Each function must start in one of the ranges.
pub(crate) fn write<'a>(
    code: &[Range<u64>],
    functions: impl IntoIterator<Item = (&'a str, Range<u64>)>,
    contents: &[(&str, Vec<u8>)],
) -> Vec<u8> {
    let size = |range: &Range<u64>| range.end.saturating_sub(range.start);
    let mut image = Builder::new(Endianness::Little, true);
    (image.header.e_type, image.header.e_machine) = (elf::ET_REL, MACHINE);

    let sections = Vec::from_iter(code.iter().map(|range| {
        let text = image.sections.add();
        (text.name, text.sh_type, text.sh_flags) =
            (".text".into(), elf::SHT_NOBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
        (text.sh_addr, text.data) = (range.start, SectionData::UninitializedData(size(range)));
        text.id()
    }));
    for (name, range) in functions {
        let (home, symbol) = (code.partition_point(|it| it.start <= range.start) - 1, image.symbols.add());
        symbol.name = name.split('\0').next().unwrap_or_default().into();
        symbol.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
        (symbol.section, symbol.st_value, symbol.st_size) =
            (Some(sections[home]), range.start - code[home].start, size(&range));
    }
    for (name, bytes) in contents.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let section = image.sections.add();
        (section.name, section.sh_type, section.sh_addralign) = ((*name).into(), elf::SHT_PROGBITS, 8);
        section.data = SectionData::Data(bytes[..].into());
    }
    for (name, kind, data) in [
        (".symtab", elf::SHT_SYMTAB, SectionData::Symbol),
        (".strtab", elf::SHT_STRTAB, SectionData::String),
        (".shstrtab", elf::SHT_STRTAB, SectionData::SectionString),
    ] {
        let table = image.sections.add();
        (table.name, table.sh_type, table.data) = (name.into(), kind, data);
    }
    let mut bytes = Vec::new();
    image.write(&mut bytes).expect("the image has every table that it needs");
    bytes
}
