//! Tells perf of code, in a map or in a jitdump.

mod dump;
mod frames;
mod map;
mod process;

use std::ops::Range;

use self::process::Profile;
use super::Error;
use crate::elf;

/// The files to write for perf.
#[derive(Clone, Copy, Debug, Default)]
pub struct Formats {
    pub map: bool,
    pub dump: bool,
}

/// Code that is in its final place.
pub struct Code<'a> {
    pub module: &'a str,
    pub image: &'a [u8],
    /// Sorted ranges that hold this code and no other.
    pub extents: &'a [Range<u64>],
    /// Unwind tables that lie where they have been relocated for.
    pub tables: Vec<&'a [u8]>,
}

struct Function {
    name: String,
    code: Range<u64>,
    /// No other code lies from its start up to here.
    room_end: u64,
}

impl Formats {
    /// A dump that cannot be written ends with a warning, and is no error.
    ///
    /// # Safety
    ///
    /// For a dump, the functions must be readable.
    #[expect(unsafe_code, reason = "copies code")]
    pub unsafe fn describe(self, code: &Code<'_>) -> Result<(), Error> {
        let symbols = elf::functions(code.image);
        let next_starts = symbols.iter().skip(1).map(|(_, next)| next.start).chain([u64::MAX]);
        let mut profile = Profile::lock();
        let function = |((name, range), next_start): (&(&[u8], Range<u64>), u64)| {
            let room_end = super::extents::holding(code.extents, range)?.end.min(next_start);
            Some(Function { name: profile.name(name, code.module), code: range.clone(), room_end })
        };
        let functions = Vec::from_iter(symbols.iter().zip(next_starts).filter_map(function));
        if self.dump {
            let bytes = |code: &Range<u64>| {
                let start = std::ptr::with_exposed_provenance(code.start as usize);
                // SAFETY: the caller guarantees that the function can be read.
                unsafe { std::slice::from_raw_parts(start, (code.end - code.start) as usize) }
            };
            profile.dump.append(&functions, code, bytes);
        }
        if self.map { map::append(&functions) } else { Ok(()) }
    }
}
