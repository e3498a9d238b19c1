//! Gives frames their function names, files and lines.

use std::borrow::Cow;
use std::collections::HashMap;

use addr2line::gimli::Reader;
use addr2line::{FrameIter, Loader};

use super::Binaries;
use crate::detector::trace::{Frame, Location, Names};
use crate::elf::demangle;

#[derive(Default)]
pub struct Symbolizer {
    dwarf: HashMap<u32, Option<Loader>>,
    known: HashMap<Frame, Vec<Location>>,
}

/// A symbolizer with the files that its frames are in.
struct WithFiles<'a>(&'a mut Symbolizer, &'a Binaries);

impl Names for WithFiles<'_> {
    fn frame(&mut self, frame: &Frame) -> &[Location] {
        let Self(symbolizer, binaries) = self;
        if !symbolizer.known.contains_key(frame) {
            let locations = symbolizer.locate(frame, binaries);
            symbolizer.known.insert(frame.clone(), locations);
        }
        &symbolizer.known[frame]
    }
}

impl Symbolizer {
    pub fn with<'a>(&'a mut self, binaries: &'a Binaries) -> impl Names {
        WithFiles(self, binaries)
    }

    fn locate(&mut self, frame: &Frame, binaries: &Binaries) -> Vec<Location> {
        let module = frame.module.as_ref().map(|module| module.path.to_string_lossy().into_owned());
        let bare = Location { module, address: frame.address, ..Location::default() };
        let Some(binary) = frame.module.as_ref().and_then(|module| binaries.get(module)) else {
            return vec![bare];
        };

        let dwarf = self.dwarf.entry(binary.module.id).or_insert_with(|| binary.dwarf());
        let frames = dwarf.as_ref().and_then(|dwarf| dwarf.find_frames(frame.address).ok());
        let mut locations = frames.map(|frames| locations(frames, &bare)).unwrap_or_default();
        let mut outermost = locations.pop().unwrap_or(bare);
        // Only a symbol that covers the address will do: in a stripped library, the nearest is some other function's.
        // A mangled one says more than DWARF does of a function with internal linkage, such as a lambda.
        let symbol = binary.names_at(frame.address).next();
        let symbol = symbol.filter(|name| outermost.function.is_none() || name.starts_with(b"_Z"));
        outermost.function = symbol.map(demangle).or(outermost.function);
        locations.push(outermost);
        locations
    }
}

/// What DWARF says of one address, innermost first. `bare` is what is known without it.
pub fn locations(mut frames: FrameIter<'_, impl Reader>, bare: &Location) -> Vec<Location> {
    let named = std::iter::from_fn(|| frames.next().ok()?).map(|found| Location {
        function: found.function.and_then(|name| name.demangle().ok().map(Cow::into_owned)),
        file: found.location.as_ref().and_then(|at| at.file).map(str::to_owned),
        line: found.location.and_then(|at| at.line),
        ..bare.clone()
    });
    named.collect()
}
