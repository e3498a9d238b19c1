//! An ELF image as a debugger reads it: its functions, its lines and its unwind table. The bytes may be anything.

use std::convert::Infallible;
use std::ops::Range;

use addr2line::Context;
use addr2line::gimli::{
    BaseAddresses, CieOrFde, Dwarf, DwarfSections, EhFrame, EndianSlice, LittleEndian, UnwindSection,
};
use object::LittleEndian as LE;
use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym};

use super::{dwarf, elf};
use crate::detector::arch;
use crate::detector::symbolize::{self, JitTable, demangle};
use crate::detector::trace::{Address, Function, Location};
use crate::elf::Header;

pub struct DebugObject {
    pub functions: Vec<Function>,
    dwarf: DwarfSections<Vec<u8>>,
    /// With the code that it covers.
    table: Option<(JitTable, Vec<Range<u64>>)>,
}

impl DebugObject {
    pub fn new(bytes: &[u8]) -> Self {
        let sections = Header::parse(bytes).and_then(|header| header.sections(LE, bytes)).unwrap_or_default();
        let contents = |name| relocated(bytes, &sections, name).map(|(_, contents)| contents).unwrap_or_default();
        let Ok(dwarf) = DwarfSections::load(|id| Ok::<_, Infallible>(contents(id.name())));
        let mut object = Self { functions: Vec::new(), dwarf, table: table(bytes, &sections) };

        let function = |name: &[u8], code: Range<u64>| Function {
            name: demangle(name),
            code: Address(code.start)..Address(code.end),
        };
        // A debugger, too, keeps what it has read up to a flaw.
        let mut functions = Vec::new();
        let _ = elf::for_each_function(bytes, |name, place| functions.extend(place.map(|it| function(name, it.1))));
        if functions.is_empty() {
            let _ = dwarf::for_each_function(&object.dwarf(), |name, code| functions.push(function(name, code)));
        }
        object.functions = functions;
        object
    }

    fn dwarf(&self) -> Dwarf<EndianSlice<'_, LittleEndian>> {
        self.dwarf.borrow(|section| EndianSlice::new(section, LittleEndian))
    }

    pub fn function_at(&self, at: Address) -> Option<&str> {
        self.functions.iter().find(|function| function.code.contains(&at)).map(|function| function.name.as_str())
    }

    /// There is at least one, and the last is the function that holds the code.
    pub fn locations(&self, at: Address) -> Vec<Location> {
        let (bare, context) =
            (Location { address: at.0, ..Location::default() }, Context::from_dwarf(self.dwarf()).ok());
        let frames = context.as_ref().and_then(|context| context.find_frames(at.0).skip_all_loads().ok());
        let mut locations = frames.map(|frames| symbolize::locations(frames, &bare)).unwrap_or_default();
        let outermost = locations.pop().unwrap_or(bare);
        locations
            .push(Location { function: self.function_at(at).map(str::to_owned).or(outermost.function), ..outermost });
        locations
    }

    pub fn table_for(&self, at: Address) -> Option<&JitTable> {
        self.table.as_ref().filter(|(_, code)| code.iter().any(|code| code.contains(&at.0))).map(|(table, _)| table)
    }
}

/// A section's address and its contents. LLVM gives the sections their addresses, and leaves relocating to debuggers.
fn relocated(bytes: &[u8], sections: &SectionTable<'_, Header>, name: &str) -> Option<(u64, Vec<u8>)> {
    let (index, section) = sections.section_by_name(LE, name.as_bytes())?;
    let (address, mut contents) = (section.sh_addr(LE), section.data(LE, bytes).ok()?.to_vec());
    let mut tables = sections.iter().filter(|table| table.info_link(LE) == index);
    if let Some((relocations, symbols)) = tables.find_map(|table| table.rela(LE, bytes).ok()?) {
        let symbols = sections.symbol_table_by_index(LE, bytes, symbols).ok()?;
        let mut apply = |relocation: &object::elf::Rela64<LE>| {
            let (number, offset) = (relocation.symbol(LE, false)?, relocation.r_offset(LE));
            let symbol = symbols.symbol(number).ok()?;
            let home = sections.section(symbols.symbol_section(LE, symbol, number).ok()??).ok()?.sh_addr(LE);
            // Some JITs have made their symbols absolute.
            let start = Some(symbol.st_value(LE)).filter(|&value| value >= home);
            let target =
                start.unwrap_or(home.wrapping_add(symbol.st_value(LE))).wrapping_add_signed(relocation.r_addend(LE));
            let place = contents.get_mut(offset as usize..)?;
            arch::relocate(relocation.r_type(LE, false), place, address.wrapping_add(offset), target)
        };
        // The others are for things that no stack needs, such as a personality routine or a thread's variable.
        relocations.iter().for_each(|relocation| _ = apply(relocation));
    }
    Some((address, contents))
}

fn table(bytes: &[u8], sections: &SectionTable<'_, Header>) -> Option<(JitTable, Vec<Range<u64>>)> {
    let (address, contents) = relocated(bytes, sections, ".eh_frame")?;
    let text = sections.section_by_name(LE, b".text").map_or(0, |(_, text)| text.sh_addr(LE));
    let frames = EhFrame::new(&contents, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(address).set_text(text);
    let (mut entries, mut code) = (frames.entries(&bases), Vec::new());
    while let Some(entry) = entries.next().ok()? {
        if let CieOrFde::Fde(partial) = entry {
            let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
            code.push(entry.initial_address()..entry.end_address());
        }
    }
    let base = code.iter().map(|code| code.start).min()?;
    Some((JitTable { bytes: contents.into(), address, text, base }, code))
}
