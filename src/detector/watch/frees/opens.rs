//! Sees the program open perf maps, without stopping it at every `open`. These filters share the others' memory.

use std::ffi::c_int;
use std::ops::Range;

use super::Frees;
use crate::detector::arch::{Detour, PathFilter, Registers};
use crate::detector::symbolize::Binary;
use crate::detector::target::Target;
use crate::detector::trace::Address;
use crate::detector::watch::module::LoadedModule;

pub const WATCHED_PATHS: &str = "/tmp/perf-";

/// The C library's functions, and whether the path is each one's second argument. `fopen` calls the first.
const FUNCTIONS: [(&str, bool); 3] = [("open", false), ("openat", true), ("creat", false)];

#[derive(Clone)]
pub struct OpenFunction {
    code: Range<u64>,
    is_second: bool,
    /// `creat` takes no flags.
    creates: bool,
}

impl OpenFunction {
    pub(super) fn all_in(binary: &Binary) -> Vec<Self> {
        let find = |(name, is_second)| Some(Self { code: binary.function(name)?, is_second, creates: name == "creat" });
        let is_c_library = binary.function("__libc_start_main").is_some();
        FUNCTIONS.into_iter().filter(|_| is_c_library).filter_map(find).collect()
    }
}

#[derive(Clone, Copy)]
pub(super) struct FilteredOpen {
    pub filter: PathFilter,
    pub address: Address,
    creates: bool,
}

pub struct Opening {
    pub path: Address,
    pub flags: c_int,
}

impl FilteredOpen {
    pub fn install(
        entry: Address,
        function: &OpenFunction,
        module: &LoadedModule,
        target: &dyn Target,
    ) -> Option<Self> {
        let filter = PathFilter { entry, prefix: WATCHED_PATHS.as_bytes(), is_second: function.is_second };
        let span = module.at(function.code.start)..module.at(function.code.end);
        let detour = Detour::new(&span, module.binary.bytes_at(function.code.start)?, entry, filter.original())?;
        (target.holds(span.start, module.binary.code(&function.code))
            && target.write(entry, &[filter.code(), detour.moved].concat())
            && target.write(detour.at, &detour.jump))
        .then_some(Self { filter, address: span.start, creates: function.creates })
    }
}

impl Frees {
    /// Reads a breakpoint trap, if it is one of these filters'. The registers are those at the function's entry.
    pub fn opening(&self, registers: Registers) -> Option<(Opening, Registers)> {
        self.opens.iter().find_map(|open| {
            let entering = open.filter.stop(registers, open.address)?;
            let arguments = &entering.arguments()[usize::from(open.filter.is_second)..];
            let flags =
                if open.creates { libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC } else { arguments[1] as c_int };
            Some((Opening { path: Address(arguments[0]), flags }, entering))
        })
    }
}
