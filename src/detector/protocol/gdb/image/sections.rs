//! The DWARF and the frame rules of an ELF image, relocated as a debugger relocates them.

use std::convert::Infallible;

use addr2line::gimli::{
    BaseAddresses, CieOrFde, DebugFrame, DwarfSections, EhFrame, EndianSlice, LittleEndian, UnwindContext,
    UnwindSection,
};
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym};

use crate::detector::arch;
use crate::detector::symbolize::FrameRules;
use crate::elf::Header;

pub(super) struct Sections<'a> {
    pub bytes: &'a [u8],
    pub table: SectionTable<'a, Header>,
    /// It is `ET_REL`, so its symbols are offsets into their sections, and its relocations have yet to be applied.
    pub is_relocatable: bool,
}

impl<'a> Sections<'a> {
    /// There are none unless it is ELF.
    pub fn new(bytes: &'a [u8]) -> Self {
        let header = Header::parse(bytes).ok();
        let table = header.and_then(|header| header.sections(LE, bytes).ok()).unwrap_or_default();
        Self { bytes, table, is_relocatable: header.is_some_and(|header| header.e_type(LE) == elf::ET_REL) }
    }

    pub fn dwarf(&self) -> DwarfSections<Vec<u8>> {
        let contents = |name| self.relocated(name).map(|(_, contents)| contents).unwrap_or_default();
        let Ok(dwarf) = DwarfSections::load(|id| Ok::<_, Infallible>(contents(id.name())));
        dwarf
    }

    /// From both kinds of section, in the order of their addresses.
    pub fn frame_rules(&self) -> Vec<FrameRules> {
        let mut rules = Vec::new();
        if let Some((_, contents)) = self.relocated(".debug_frame") {
            add_rules(&DebugFrame::new(&contents, LittleEndian), &BaseAddresses::default(), &mut rules);
        }
        if let Some((address, contents)) = self.relocated(".eh_frame") {
            let address_of = |name: &[u8]| self.table.section_by_name(LE, name).map_or(0, |(_, it)| it.sh_addr(LE));
            let bases = BaseAddresses::default()
                .set_eh_frame(address)
                .set_text(address_of(b".text"))
                .set_got(address_of(b".got"));
            add_rules(&EhFrame::new(&contents, LittleEndian), &bases, &mut rules);
        }
        // gdb, too, takes .debug_frame where both have a function.
        rules.sort_by_key(|rules| rules.code.start);
        rules.dedup_by_key(|rules| rules.code.start);
        rules
    }

    /// A section's address and its contents. LLVM gives the sections their addresses, and leaves relocating to debuggers.
    fn relocated(&self, name: &str) -> Option<(u64, Vec<u8>)> {
        let Self { bytes, table: sections, .. } = self;
        let (index, section) = sections.section_by_name(LE, name.as_bytes())?;
        if section.sh_flags(LE).contains(elf::SHF_COMPRESSED) {
            return None;
        }
        let (address, mut contents) = (section.sh_addr(LE), section.data(LE, *bytes).ok()?.to_vec());
        let mut tables = sections.iter().filter(|table| self.is_relocatable && table.info_link(LE) == index);
        if let Some((relocations, symbols)) = tables.find_map(|table| table.rela(LE, *bytes).ok()?) {
            let symbols = sections.symbol_table_by_index(LE, *bytes, symbols).ok()?;
            let mut apply = |relocation: &elf::Rela64<LE>| {
                let (number, offset) = (relocation.symbol(LE, false)?, relocation.r_offset(LE));
                let symbol = symbols.symbol(number).ok()?;
                let home =
                    symbols.symbol_section(LE, symbol, number).ok()?.and_then(|home| sections.section(home).ok());
                let start = home.map_or(0, |home| home.sh_addr(LE)).wrapping_add(symbol.st_value(LE));
                let (place, target) =
                    (contents.get_mut(offset as usize..)?, start.wrapping_add_signed(relocation.r_addend(LE)));
                arch::relocate(relocation.r_type(LE, false), place, address.wrapping_add(offset), target)
            };
            // The others are for things that no stack needs, such as a thread's variable.
            relocations.iter().for_each(|relocation| _ = apply(relocation));
        }
        Some((address, contents))
    }
}

/// A debugger, too, keeps what it has read up to a flaw.
fn add_rules<'a, S: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    section: &S,
    bases: &BaseAddresses,
    rules: &mut Vec<FrameRules>,
) {
    let (mut entries, mut context) = (section.entries(bases), UnwindContext::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.len() > 0
        {
            rules.push(FrameRules::new(&entry, section, bases, &mut context));
        }
    }
}
