//! Stacks: the files behind them, unwinding, names and lines.

mod binary;
mod code;
mod linkage;
mod names;
mod unwind;

pub use self::binary::{Binaries, Binary, Symbol};
pub use self::names::{Symbolizer, demangle};
pub use self::unwind::Unwinder;
