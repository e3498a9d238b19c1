//! Puts objects into memory, and makes them known to debuggers and to the unwinder.

mod arch;
pub mod host;
mod inquiry;
mod jitlink;
mod loaded;
mod memory;
mod pages;
mod patch;
mod ranges;
mod slot;
pub mod stub;

pub use self::inquiry::Inquiry;
pub use self::loaded::{Loaded, Loader, Placed, Symbol};
