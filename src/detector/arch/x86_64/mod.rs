//! x86-64 under the System V ABI.

mod breakpoints;
mod call_filter;
mod emulation;
mod filter;
mod instructions;
mod linkage;
mod registers;
mod watchpoints;

use std::ffi::c_long;

pub use framehop::x86_64::{CacheX86_64 as UnwindCache, UnwinderX86_64 as UnwindTables};

pub use self::breakpoints::{BREAKPOINT, BREAKPOINT_SIGNAL_CODE, Displaced};
pub use self::call_filter::{CallFilter, Condition};
pub use self::emulation::Access;
pub use self::filter::{Extent, Filter, FilterStop, HEADER_SIZE, Slots, region_marks};
pub use self::instructions::{
    Destination, Detour, Flow, JUMP_REACH, data_addresses, destinations, flows, forwards_to, is_leaf, second_arguments,
};
pub use self::linkage::{
    ADDRESS_RELOCATIONS, CALL_RELOCATIONS, COPY_RELOCATIONS, DYNAMIC_LINKER, code_may_lead_to, relocate,
};
pub use self::registers::{Registers, SIGNAL_RETURN, SYSTEM_CALL, interrupted};
pub use self::watchpoints::{DebugRegisters, WATCHPOINT_SLOTS};
pub use crate::arch::{MACHINE, NAME, PAGE, TRIPLE};

/// The system calls that make a thread or a process.
pub const SPAWNING_CALLS: &[c_long] = &[libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork, libc::SYS_vfork];

/// The system calls that fork without copying memory, which not every CPU has.
pub const VFORK_CALLS: &[c_long] = &[libc::SYS_vfork];
