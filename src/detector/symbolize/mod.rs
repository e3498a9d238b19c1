//! Stacks: the files behind them, unwinding, names and lines.

mod binary;
mod code;
mod debug_file;
mod debuginfod;
mod linkage;
mod mapped;
mod names;
mod truncation;
mod unwind;

pub use self::binary::{Binaries, Binary, Symbol};
pub use self::debug_file::Debugger;
pub use self::names::{Symbolizer, demangle, locations};
pub use self::unwind::{JitTable, ResumePoint, Unwinder};
