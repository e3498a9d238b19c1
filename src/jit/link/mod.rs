//! Puts objects into memory, and makes them known to debuggers and to the unwinder.

mod cpu_model;
pub mod host;
mod inquiry;
mod jitlink;
mod loaded;
mod memory;
mod pages;
mod patch;
mod ranges;
pub mod stub;
mod trampoline;

pub use self::inquiry::Inquiry;
pub use self::loaded::{Loaded, Loader, Placed, Symbol};
