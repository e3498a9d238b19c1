//! The DWARF and the frame rules of an ELF image, relocated as a debugger relocates them.

use std::convert::Infallible;

use addr2line::gimli::{
    BaseAddresses, CieOrFde, DebugFrame, DwarfSections, EndianSlice, LittleEndian, UnwindContext, UnwindSection,
};
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{FileHeader, SectionHeader, SectionTable};

use crate::detector::symbolize::FrameRules;
use crate::elf::{Header, relocated};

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
        let contents = |name| relocated(self.bytes, name).map(|(_, contents)| contents).unwrap_or_default();
        let Ok(dwarf) = DwarfSections::load(|id| Ok::<_, Infallible>(contents(id.name())));
        dwarf
    }

    /// From both kinds of section, in the order of their addresses.
    pub fn frame_rules(&self) -> Vec<FrameRules> {
        let mut rules = Vec::new();
        if let Some((_, contents)) = relocated(self.bytes, ".debug_frame") {
            let mut section = DebugFrame::new(&contents, LittleEndian);
            section.set_vendor(crate::arch::DWARF_VENDOR);
            add_rules(&section, &BaseAddresses::default(), &mut rules);
        }
        if let Some((address, contents)) = relocated(self.bytes, ".eh_frame") {
            let address_of = |name: &[u8]| self.table.section_by_name(LE, name).map_or(0, |(_, it)| it.sh_addr(LE));
            let bases = BaseAddresses::default()
                .set_eh_frame(address)
                .set_text(address_of(b".text"))
                .set_got(address_of(b".got"));
            add_rules(&crate::arch::eh_frame(&contents), &bases, &mut rules);
        }
        // gdb, too, takes .debug_frame where both have a function.
        rules.sort_by_key(|rules| rules.code.start);
        rules.dedup_by_key(|rules| rules.code.start);
        rules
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
