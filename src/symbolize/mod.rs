//! Stacks: the files behind them, unwinding, names and lines.

mod binary;
mod names;
mod unwind;

pub use self::binary::{Binaries, Binary, Symbol};
pub use self::names::{Location, Symbolizer, demangle};
pub use self::unwind::{Registers, Unwinder};
