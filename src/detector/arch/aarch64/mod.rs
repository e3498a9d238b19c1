//! AArch64 under AAPCS64.

pub mod breakpoints;
pub mod call_filter;
mod decode;
pub mod effects;
mod emulation;
pub mod free_filter;
pub mod instructions;
pub mod linkage;
pub mod registers;
pub mod system_calls;
pub mod unwinding;
pub mod watchpoints;

use std::ops::Range;

pub const USER_ADDRESSES: Range<u64> = 1 << 15..1 << 48;
