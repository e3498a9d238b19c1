//! Gives frames their function names, files and lines.

use std::borrow::Cow;
use std::collections::HashMap;

use addr2line::Loader;
use serde::Serialize;

use super::Binaries;
use crate::trace::Frame;

/// A frame as people read it. Inlining gives one machine frame several.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Location {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    /// As the module's file counts addresses, so `addr2line` takes it.
    pub address: u64,
}

pub struct Symbolizer<'a> {
    binaries: &'a Binaries,
    dwarf: HashMap<u32, Option<Loader>>,
    known: HashMap<Frame, Vec<Location>>,
}

impl<'a> Symbolizer<'a> {
    pub fn new(binaries: &'a Binaries) -> Self {
        Self { binaries, dwarf: HashMap::new(), known: HashMap::new() }
    }

    pub fn stack(&mut self, frames: &[Frame]) -> Vec<Location> {
        let mut stack = Vec::new();
        for frame in frames {
            if !self.known.contains_key(frame) {
                let locations = self.locate(frame);
                self.known.insert(frame.clone(), locations);
            }
            stack.extend_from_slice(&self.known[frame]);
        }
        stack
    }

    fn locate(&mut self, frame: &Frame) -> Vec<Location> {
        let module = frame.module.as_ref().map(|module| module.path.to_string_lossy().into_owned());
        let bare = Location { module, address: frame.address, ..Location::default() };
        let Some(binary) = frame.module.as_ref().and_then(|module| self.binaries.get(module)) else {
            return vec![bare];
        };

        let dwarf = self.dwarf.entry(binary.module.id).or_insert_with(|| Loader::new(binary.dwarf_path()).ok());
        let mut locations = Vec::new();
        if let Some(mut frames) = dwarf.as_ref().and_then(|dwarf| dwarf.find_frames(frame.address).ok()) {
            while let Ok(Some(found)) = frames.next() {
                locations.push(Location {
                    function: found.function.and_then(|name| name.demangle().ok().map(Cow::into_owned)),
                    file: found.location.as_ref().and_then(|at| at.file).map(str::to_owned),
                    line: found.location.and_then(|at| at.line),
                    ..bare.clone()
                });
            }
        }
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

/// A C++ or Rust symbol as it was written in the source. Any other comes back as it is.
pub fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    // C++'s demangler also takes bare types, and would turn a function called `f` into `float`.
    if name.starts_with("_Z") || name.starts_with("_R") {
        return addr2line::demangle_auto(name, None).into_owned();
    }
    name.into_owned()
}
