//! x86-64 under the System V ABI.

pub mod breakpoints;
pub mod call_filter;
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

/// No process has memory outside these, unless it asks for that in a special way.
pub const USER_ADDRESSES: Range<u64> = 1 << 16..1 << 47;
