//! All that the runner knows of a CPU. Each CPU is a file that offers the same names.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;
pub use crate::arch::NAME;
