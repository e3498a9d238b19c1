//! Images: the in-memory object files that describe JIT code to a debugger.

use std::ops::Range;

use object::build::elf::{Builder, SectionData};
use object::{Endianness, elf};

use crate::arch::MACHINE;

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
    with_frame_rules(name, code, &[])
}

/// The same, with an `.eh_frame` whose pointers are absolute.
pub(crate) fn with_frame_rules(name: &str, code: Range<u64>, table: &[u8]) -> Vec<u8> {
    let size = code.end.saturating_sub(code.start);
    let mut image = Builder::new(Endianness::Little, true);
    (image.header.e_type, image.header.e_machine) = (elf::ET_REL, MACHINE);

    let text = image.sections.add();
    (text.name, text.sh_type, text.sh_flags) = (".text".into(), elf::SHT_NOBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    (text.sh_addr, text.data) = (code.start, SectionData::UninitializedData(size));

    let function = image.symbols.add();
    function.name = name.split('\0').next().unwrap_or_default().into();
    function.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
    (function.section, function.st_size) = (Some(text.id()), size);

    if !table.is_empty() {
        let rules = image.sections.add();
        (rules.name, rules.sh_type, rules.data) =
            (".eh_frame".into(), elf::SHT_PROGBITS, SectionData::Data(table.into()));
        rules.sh_addralign = 8;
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
