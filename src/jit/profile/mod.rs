//! Tells perf of the code that has been linked, in a map or in a jitdump.

mod dump;
mod frames;
mod lines;
mod map;
mod process;

use std::ops::Range;

pub use self::frames::{ROOM, record};
use self::process::Profile;
use super::error::Error;

/// The files that a JIT writes for perf.
#[derive(Clone, Copy, Default)]
pub struct Formats {
    pub map: bool,
    pub dump: bool,
}

/// Code that is in its final place, and can be read.
pub struct Code<'a> {
    pub module: &'a str,
    pub functions: Vec<(&'a [u8], Range<u64>)>,
    /// No other module has code from the first function up to here.
    pub end: u64,
    /// As debuggers get it.
    pub image: &'a [u8],
    /// A relocated `.eh_frame`, with its address.
    pub rules: (u64, &'a [u8]),
}

struct Function {
    name: String,
    code: Range<u64>,
}

impl Formats {
    pub fn is_any(self) -> bool {
        self.map || self.dump
    }

    /// A dump that cannot be written ends with a warning, and is no error.
    ///
    /// # Safety
    ///
    /// The functions must be readable.
    #[expect(unsafe_code, reason = "copies code")]
    pub unsafe fn describe(self, mut code: Code<'_>) -> Result<(), Error> {
        // An alias would give one address two names. Global symbols come last, and are the ones to keep.
        code.functions.reverse();
        code.functions.retain(|(_, code)| !code.is_empty());
        code.functions.sort_by_key(|(_, code)| code.start);
        code.functions.dedup_by_key(|(_, code)| code.start);
        let mut profile = Profile::lock();
        let name = |(name, range): &(&[u8], Range<u64>)| Function {
            name: profile.name(name, code.module),
            code: range.clone(),
        };
        let functions = Vec::from_iter(code.functions.iter().map(name));
        if self.dump {
            let bytes = |code: &Range<u64>| {
                let start = std::ptr::with_exposed_provenance(code.start as usize);
                // SAFETY: the caller guarantees that the function can be read.
                unsafe { std::slice::from_raw_parts(start, (code.end - code.start) as usize) }
            };
            profile.dump.append(&functions, &code, bytes);
        }
        if self.map { map::append(&functions) } else { Ok(()) }
    }
}
