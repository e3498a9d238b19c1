//! Sees the program call some of the C library's functions with certain arguments, without stopping it for others.

use std::ffi::c_int;
use std::ops::Range;

use crate::detector::arch::{CallFilter, Condition, Registers};
use crate::detector::symbolize::Binary;
use crate::detector::target::Target;
use crate::detector::trace::Address;

/// What a function is filtered for.
#[derive(Clone, Copy)]
enum Purpose {
    Path(Position, Mode),
    Write,
    WriteAt,
    Truncate,
    Map,
    Sigaction,
    Syscall,
}

/// Which argument is a function's path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    First,
    Second,
    /// The first is the folder that it is relative to.
    AfterFolder,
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
const FUNCTIONS: [(&str, Purpose); 14] = [
    ("open", Purpose::Path(Position::First, Mode::Given)),
    ("openat", Purpose::Path(Position::AfterFolder, Mode::Given)),
    ("creat", Purpose::Path(Position::First, Mode::Creates)),
    ("truncate", Purpose::Path(Position::First, Mode::None)),
    ("unlink", Purpose::Path(Position::First, Mode::None)),
    ("unlinkat", Purpose::Path(Position::AfterFolder, Mode::None)),
    ("rename", Purpose::Path(Position::Second, Mode::None)),
    ("write", Purpose::Write),
    ("writev", Purpose::Write),
    ("pwrite", Purpose::WriteAt),
    ("ftruncate", Purpose::Truncate),
    ("mmap", Purpose::Map),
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

    /// The paths of interest have one of `marks` in them.
    pub fn condition<'a>(&self, marks: &'a [&'a str]) -> Condition<'a> {
        match self.purpose {
            Purpose::Path(position, _) => Condition::PathHas { marks, is_second: position != Position::First },
            Purpose::Write | Purpose::WriteAt | Purpose::Truncate => Condition::FirstArgumentInMask,
            Purpose::Map => Condition::MapsFileAsCode,
            Purpose::Sigaction => Condition::FirstArgumentIs(libc::SIGTRAP as u8),
            Purpose::Syscall => Condition::FirstArgumentIs(libc::SYS_ptrace as u8),
        }
    }

    pub fn filtered(&self, filter: CallFilter, address: Address) -> FilteredCall {
        FilteredCall { filter, address, purpose: self.purpose, mask: None }
    }
}

/// A call that has trapped.
pub enum TrappedCall {
    Open(Opening),
    Use(FileUse),
    /// It may change what SIGTRAP does.
    Sigaction,
    Ptrace {
        request: u64,
        target: u64,
    },
}

pub struct Opening {
    pub path: Address,
    /// The descriptor that a relative path starts from, or `AT_FDCWD`.
    pub folder: c_int,
    /// `None` if the file is being removed, replaced or shortened.
    pub flags: Option<c_int>,
}

/// What a thread is about to do with a file descriptor.
#[derive(Clone, Copy)]
pub enum FileUse {
    /// `bytes` may be the address of `iovec`s. A write that `has_offset` does not go to the descriptor's position.
    Write {
        descriptor: c_int,
        bytes: Address,
        has_offset: bool,
    },
    Truncate(c_int, u64),
    /// It maps the start of the file, to be executed.
    MapAsCode(c_int),
}

/// The file descriptors whose uses stop a thread. Each has a bit, modulo 64, so others may stop it too.
#[derive(Clone, Copy, Default)]
pub struct Descriptors {
    pub written: u64,
    pub truncated: u64,
}

impl Descriptors {
    pub fn union(self, other: Self) -> Self {
        Self { written: self.written | other.written, truncated: self.truncated | other.truncated }
    }
}

#[derive(Clone, Copy)]
pub struct FilteredCall {
    pub filter: CallFilter,
    pub address: Address,
    purpose: Purpose,
    /// It is there once it has been changed.
    mask: Option<u64>,
}

impl FilteredCall {
    /// Says whether it is a filter of writes.
    pub fn watch(&mut self, descriptors: Descriptors, target: &dyn Target) -> bool {
        let mask = match self.purpose {
            Purpose::Write | Purpose::WriteAt => descriptors.written,
            Purpose::Truncate => descriptors.truncated,
            _ => return false,
        };
        if mask != self.mask.unwrap_or(0) {
            self.mask = Some(mask);
            self.store_mask(target);
        }
        matches!(self.purpose, Purpose::Write)
    }

    pub fn store_mask(&self, target: &dyn Target) {
        if let Some((at, bytes)) = self.mask.map(|mask| self.filter.masking(mask)) {
            target.write(at, &bytes);
        }
    }

    /// Reads a breakpoint trap, if it is this filter's. The registers are those at the function's entry.
    pub fn trap(&self, registers: Registers) -> Option<(TrappedCall, Registers)> {
        let entering = self.filter.stop(registers, self.address)?;
        let arguments = entering.arguments();
        let call = match self.purpose {
            Purpose::Path(position, mode) => {
                let index = usize::from(position != Position::First);
                let flags = match mode {
                    Mode::Given => Some(arguments[index + 1] as c_int),
                    Mode::Creates => Some(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC),
                    Mode::None => None,
                };
                let folder = if position == Position::AfterFolder { arguments[0] as c_int } else { libc::AT_FDCWD };
                TrappedCall::Open(Opening { path: Address(arguments[index]), folder, flags })
            }
            Purpose::Write | Purpose::WriteAt => TrappedCall::Use(FileUse::Write {
                descriptor: arguments[0] as c_int,
                bytes: Address(arguments[1]),
                has_offset: matches!(self.purpose, Purpose::WriteAt),
            }),
            Purpose::Truncate => TrappedCall::Use(FileUse::Truncate(arguments[0] as c_int, arguments[1])),
            Purpose::Map => TrappedCall::Use(FileUse::MapAsCode(arguments[4] as c_int)),
            Purpose::Sigaction => TrappedCall::Sigaction,
            Purpose::Syscall => TrappedCall::Ptrace { request: arguments[1], target: arguments[2] },
        };
        Some((call, entering))
    }
}
