//! The lines and the inlined calls in an image's DWARF, in tables that can be searched without allocating.
//!
//! As a debugger does, it keeps what it has read up to a flaw.

mod inlining;
mod lines;
mod ranges;

use std::convert::Infallible;

use gimli::{DwarfSections, EndianSlice, LittleEndian, UnitRef};

pub use self::inlining::Inlining;
pub use self::lines::{Lines, Position};
pub use self::ranges::Ranges;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Unit<'a> = UnitRef<'a, Bytes<'a>>;

/// Calls `read` with the compilation units of an image, in the order in which they lie there.
pub fn with_units<T>(image: &[u8], read: impl for<'a> FnOnce(&'a [Unit<'a>]) -> T) -> T {
    let contents = |name| crate::elf::relocated(image, name).unwrap_or_default().1;
    let Ok(sections) = DwarfSections::load(|id| Ok::<_, Infallible>(contents(id.name())));
    let dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
    let units = Vec::from_iter(dwarf.units().map_while(|header| dwarf.unit(header.ok()?).ok()));
    read(&Vec::from_iter(units.iter().map(|unit| unit.unit_ref(&dwarf))))
}
