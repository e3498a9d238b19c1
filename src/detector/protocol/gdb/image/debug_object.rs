//! An ELF image as it was meant: its functions, its lines and its frame rules. The bytes may be anything.

use std::ops::Range;

use addr2line::Context;
use addr2line::gimli::{Dwarf, DwarfSections, EndianSlice, LittleEndian};

use super::sections::Sections;
use super::{dwarf, elf};
use crate::detector::symbolize::{self, FrameRules, Row};
use crate::detector::trace::{Address, Function, Location};
use crate::elf::demangle;

pub struct DebugObject {
    pub functions: Vec<Function>,
    dwarf: DwarfSections<Vec<u8>>,
    rules: Vec<FrameRules>,
}

impl DebugObject {
    pub fn new(bytes: &[u8]) -> Self {
        let sections = Sections::new(bytes);
        let mut object = Self { functions: Vec::new(), dwarf: sections.dwarf(), rules: sections.frame_rules() };

        let function = |name: &[u8], code: Range<u64>| Function {
            name: demangle(name),
            code: Address(code.start)..Address(code.end),
        };
        // A debugger, too, keeps what it has read up to a flaw.
        let mut functions = Vec::new();
        let _ = elf::for_each_function(bytes, |name, place| functions.extend(place.map(|it| function(name, it.1))));
        if functions.is_empty() {
            dwarf::for_each_function(&object.dwarf(), |name, code| functions.push(function(name, code)));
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

    pub fn rules_at(&self, at: Address) -> Option<&Row> {
        self.rules.iter().find_map(|rules| rules.row_at(at))
    }
}
