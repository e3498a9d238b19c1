//! Sees the program open or remove perf maps, without stopping it for other paths.

use std::ffi::c_int;
use std::ops::Range;

use super::Filters;
use crate::detector::arch::{Detour, PathFilter, Registers};
use crate::detector::symbolize::Binary;
use crate::detector::target::Target;
use crate::detector::trace::Address;
use crate::detector::watch::loader::LoadedModule;

pub const WATCHED_PATHS: &str = "/tmp/perf-";

/// How a function opens its path.
#[derive(Clone, Copy)]
enum Mode {
    /// The next argument says.
    Given,
    Creates,
    /// It does not, and removes, replaces or shortens the file.
    None,
}

/// The C library's functions, and whether the path is each one's second argument. `fopen` calls the first.
const FUNCTIONS: [(&str, bool, Mode); 7] = [
    ("open", false, Mode::Given),
    ("openat", true, Mode::Given),
    ("creat", false, Mode::Creates),
    ("truncate", false, Mode::None),
    ("unlink", false, Mode::None),
    ("unlinkat", true, Mode::None),
    ("rename", true, Mode::None),
];

#[derive(Clone)]
pub struct OpenFunction {
    code: Range<u64>,
    is_second: bool,
    mode: Mode,
}

impl OpenFunction {
    pub(super) fn all_in(binary: &Binary) -> Vec<Self> {
        let find = |(name, is_second, mode)| Some(Self { code: binary.function(name)?, is_second, mode });
        let is_c_library = binary.function("__libc_start_main").is_some();
        FUNCTIONS.into_iter().filter(|_| is_c_library).filter_map(find).collect()
    }
}

#[derive(Clone, Copy)]
pub(super) struct FilteredOpen {
    pub filter: PathFilter,
    pub address: Address,
    mode: Mode,
}

pub struct Opening {
    pub path: Address,
    /// `None` if the file is being removed, replaced or shortened.
    pub flags: Option<c_int>,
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
        .then_some(Self { filter, address: span.start, mode: function.mode })
    }
}

impl Filters {
    /// Reads a breakpoint trap, if it is one of these filters'. The registers are those at the function's entry.
    pub fn opening(&self, registers: Registers) -> Option<(Opening, Registers)> {
        self.opens.iter().find_map(|open| {
            let entering = open.filter.stop(registers, open.address)?;
            let arguments = &entering.arguments()[usize::from(open.filter.is_second)..];
            let flags = match open.mode {
                Mode::Given => Some(arguments[1] as c_int),
                Mode::Creates => Some(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC),
                Mode::None => None,
            };
            Some((Opening { path: Address(arguments[0]), flags }, entering))
        })
    }
}
