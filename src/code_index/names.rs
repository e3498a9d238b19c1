//! All that an image says of its addresses, in a form that can be searched without allocating.

use crate::dwarf::{self, Inlining, Lines, Position, Ranges};
use crate::elf;

pub struct Names {
    functions: Ranges<Box<str>>,
    lines: Lines,
    inlining: Inlining,
}

impl Names {
    pub fn of(image: &[u8]) -> Self {
        let functions =
            elf::functions(image).into_iter().map(|(name, code)| (code, elf::demangle(name).into())).collect();
        dwarf::with_units(image, |units| Self { functions, lines: Lines::of(units), inlining: Inlining::of(units) })
    }

    /// Where the function at `address` starts, and each frame there, from the innermost inlined one out to that function.
    pub fn frames_at(&self, address: u64) -> Option<(u64, impl Iterator<Item = (&str, Option<&Position>)>)> {
        let (code, function) = self.functions.at(address)?;
        let calls = || self.inlining.calls_at(address);
        let names = calls().map(|call| &*call.callee).chain([&**function]);
        let innermost = self.lines.at(address).map(|(_, position)| position);
        Some((code.start, names.zip([innermost].into_iter().chain(calls().map(|call| call.site.as_deref())))))
    }
}
