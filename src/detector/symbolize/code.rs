//! A file's functions and their instructions.

use std::ops::Range;

use addr2line::gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian, UnwindContext, UnwindSection,
};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, elf};

use super::{Binary, FrameRules, Row};
use crate::detector::arch::{self, ADDRESS_RELOCATIONS, CALL_RELOCATIONS, Destination};
use crate::detector::trace::Address;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The sections that hold the stubs through which a file calls other files.
const STUBS: [&str; 3] = [".plt", ".plt.sec", ".plt.got"];

impl Binary {
    /// The addresses of the function called `name`. A global one is taken before a local one.
    pub fn function(&self, name: &str) -> Option<Range<u64>> {
        let functions = self.defined(name).filter(|symbol| symbol.st_type() == elf::STT_FUNC);
        let function = functions.min_by_key(|symbol| symbol.is_local())?;
        Some(function.st_value(LE)..function.st_value(LE).checked_add(function.st_size(LE))?)
    }

    /// The addresses of the function that covers `address`. The unwind table has them even if the symbols are stripped.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        self.with_rules_at(address, |entry, _, _| entry.initial_address()..entry.end_address())
    }

    /// The frame rules at `address`.
    pub(super) fn row_at(&self, address: u64) -> Option<Row> {
        let rules = self.with_rules_at(address, |entry, frames, bases| {
            FrameRules::new(entry, frames, bases, &mut UnwindContext::new())
        })?;
        rules.row_at(Address(address)).cloned()
    }

    fn with_rules_at<T>(
        &self,
        address: u64,
        read: impl for<'a> FnOnce(&FrameDescriptionEntry<Bytes<'a>>, &EhFrame<Bytes<'a>>, &BaseAddresses) -> T,
    ) -> Option<T> {
        let (addresses, bytes) = self.section(".eh_frame")?;
        let frames = crate::arch::eh_frame(&self.bytes()[bytes]);
        let bases = BaseAddresses::default().set_eh_frame(addresses.start);
        let found = match self.section(".eh_frame_hdr") {
            Some((addresses, bytes)) => {
                let bases = bases.clone().set_eh_frame_hdr(addresses.start);
                let index = EhFrameHdr::new(&self.bytes()[bytes], LittleEndian).parse(&bases, 8).ok()?;
                index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
            }
            None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        };
        found.ok().map(|entry| read(&entry, &frames, &bases))
    }

    /// The instructions at these addresses, or none if the file does not have them all.
    pub fn code(&self, addresses: &Range<u64>) -> &[u8] {
        let length = addresses.end.saturating_sub(addresses.start) as usize;
        self.bytes_at(addresses.start).and_then(|rest| rest.get(..length)).unwrap_or_default()
    }

    /// The addresses of the bulk of its code.
    pub fn text(&self) -> Range<u64> {
        self.section(".text").map(|(addresses, _)| addresses).unwrap_or_default()
    }

    /// The bulk of its constants, strings among them.
    pub fn constants(&self) -> &[u8] {
        self.section(".rodata").map_or(&[], |(_, bytes)| &self.bytes()[bytes])
    }

    /// The addresses of the variables that start as zero.
    pub fn zeroed_data(&self) -> Range<u64> {
        let section = self.main.sections().section_by_name(LE, b".bss");
        section.map_or(0..0, |(_, it)| it.sh_addr(LE)..it.sh_addr(LE).saturating_add(it.sh_size(LE)))
    }

    /// Whether it is an executable that is linked dynamically.
    pub fn is_program(&self) -> bool {
        self.section(".interp").is_some()
    }

    /// The addresses of its own unwind table.
    pub fn unwind_table(&self) -> Range<u64> {
        self.section(".eh_frame").map(|(addresses, _)| addresses).unwrap_or_default()
    }

    /// The word through which it calls `name`, if the dynamic linker decides where that is.
    pub fn import_slot(&self, name: &str) -> Option<u64> {
        self.relocation(name, CALL_RELOCATIONS).or_else(|| self.relocation(name, ADDRESS_RELOCATIONS))
    }

    /// The word that the dynamic linker fills in for a call to `destination`, if the call goes through one.
    pub fn slot_behind(&self, destination: Destination) -> Option<u64> {
        let destination = match destination {
            Destination::Direct(stub) => {
                STUBS.iter().filter_map(|name| self.section(name)).find(|(stubs, _)| stubs.contains(&stub))?;
                arch::forwards_to(self.bytes_at(stub)?, stub)?
            }
            through => through,
        };
        if let Destination::Through(slot) = destination { Some(slot) } else { None }
    }
}
