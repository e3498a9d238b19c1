//! All that the detector knows of a CPU: registers by role, traps, instructions, the free filter and relocations.
//!
//! Each CPU is a folder that offers the same names. This is the list of them.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;
