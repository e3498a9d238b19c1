//! Sees the program call some of the C library's functions with certain arguments, without stopping it for others.

use std::ffi::c_int;
use std::ops::Range;

use crate::detector::arch::{CallFilter, Condition, Registers};
use crate::detector::symbolize::Binary;
use crate::detector::trace::Address;

/// What a function is filtered for.
#[derive(Clone, Copy)]
enum Purpose {
    /// It takes a path as its first argument or as its second.
    Path {
        is_second: bool,
        mode: Mode,
    },
    Sigaction,
    Syscall,
}

/// How a function opens its path.
#[derive(Clone, Copy)]
enum Mode {
    /// The next argument says.
    Given,
    Creates,
    /// It does not, and removes, replaces or shortens the file.
    None,
}

/// `fopen` calls `open`, and `signal` calls `sigaction`.
const FUNCTIONS: [(&str, Purpose); 9] = [
    ("open", Purpose::Path { is_second: false, mode: Mode::Given }),
    ("openat", Purpose::Path { is_second: true, mode: Mode::Given }),
    ("creat", Purpose::Path { is_second: false, mode: Mode::Creates }),
    ("truncate", Purpose::Path { is_second: false, mode: Mode::None }),
    ("unlink", Purpose::Path { is_second: false, mode: Mode::None }),
    ("unlinkat", Purpose::Path { is_second: true, mode: Mode::None }),
    ("rename", Purpose::Path { is_second: true, mode: Mode::None }),
    ("sigaction", Purpose::Sigaction),
    ("syscall", Purpose::Syscall),
];

pub struct CallFunction {
    pub code: Range<u64>,
    purpose: Purpose,
}

impl CallFunction {
    pub fn all_in(binary: &Binary) -> Vec<Self> {
        let find = |(name, purpose)| Some(Self { code: binary.function(name)?, purpose });
        let is_c_library = binary.function("__libc_start_main").is_some();
        FUNCTIONS.into_iter().filter(|_| is_c_library).filter_map(find).collect()
    }

    /// `paths` is how the paths of interest begin, if there are any.
    pub fn condition(&self, paths: Option<&'static str>) -> Option<Condition> {
        Some(match self.purpose {
            Purpose::Path { is_second, .. } => Condition::PathStartsWith { prefix: paths?.as_bytes(), is_second },
            Purpose::Sigaction => Condition::FirstArgumentIs(libc::SIGTRAP as u8),
            Purpose::Syscall => Condition::FirstArgumentIs(libc::SYS_ptrace as u8),
        })
    }

    pub fn filtered(&self, filter: CallFilter, address: Address) -> FilteredCall {
        FilteredCall { filter, address, purpose: self.purpose }
    }
}

/// A call that has trapped.
pub enum TrappedCall {
    Open(Opening),
    /// It may change what SIGTRAP does.
    Sigaction,
    Ptrace {
        request: u64,
        target: u64,
    },
}

pub struct Opening {
    pub path: Address,
    /// `None` if the file is being removed, replaced or shortened.
    pub flags: Option<c_int>,
}

#[derive(Clone, Copy)]
pub struct FilteredCall {
    pub filter: CallFilter,
    pub address: Address,
    purpose: Purpose,
}

impl FilteredCall {
    /// Reads a breakpoint trap, if it is this filter's. The registers are those at the function's entry.
    pub fn trap(&self, registers: Registers) -> Option<(TrappedCall, Registers)> {
        let entering = self.filter.stop(registers, self.address)?;
        let arguments = entering.arguments();
        let call = match self.purpose {
            Purpose::Path { is_second, mode } => {
                let flags = match mode {
                    Mode::Given => Some(arguments[usize::from(is_second) + 1] as c_int),
                    Mode::Creates => Some(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC),
                    Mode::None => None,
                };
                TrappedCall::Open(Opening { path: Address(arguments[usize::from(is_second)]), flags })
            }
            Purpose::Sigaction => TrappedCall::Sigaction,
            Purpose::Syscall => TrappedCall::Ptrace { request: arguments[1], target: arguments[2] },
        };
        Some((call, entering))
    }
}
