//! x86-64 under the System V ABI.

mod breakpoints;
mod call_filter;
mod effects;
mod emulation;
mod filter;
mod instructions;
mod linkage;
mod registers;
mod watchpoints;

use std::ffi::c_long;
use std::ops::Range;

pub use framehop::x86_64::{
    CacheX86_64 as UnwindCache, UnwindRegsX86_64 as UnwindRegisters, UnwinderX86_64 as UnwindTables,
};

pub use self::breakpoints::{BREAKPOINT, BREAKPOINT_SIGNAL_CODE, Displaced};
pub use self::call_filter::{CallFilter, Condition};
pub use self::effects::{
    CALLEE_SAVED, ENTRY_FRAME_SIZE, Effect, EffectDecoder, FRAME_POINTER, LONGEST_INSTRUCTION, Prologue,
    REGISTER_COUNT, RETURN_ADDRESS, STACK_POINTER, register_name,
};
pub use self::emulation::Access;
pub use self::filter::{Extent, Filter, FilterStop, HEADER_SIZE, Slots, region_marks};
pub use self::instructions::{
    Destination, Detour, Flow, JUMP_REACH, data_addresses, destinations, flows, forwards_to, is_leaf, second_arguments,
};
pub use self::linkage::{ADDRESS_RELOCATIONS, CALL_RELOCATIONS, COPY_RELOCATIONS, DYNAMIC_LINKER, code_may_lead_to};
pub use self::registers::{Registers, SIGNAL_RETURN, SYSTEM_CALL, interrupted, pointers_of, with_pointers};
pub use self::watchpoints::{DebugRegisters, WATCHPOINT_SLOTS, Watch};
pub use crate::arch::{MACHINE, NAME, PAGE, TRIPLE};

/// No process has memory outside these, unless it asks for that in a special way.
pub const USER_ADDRESSES: Range<u64> = 1 << 16..1 << 47;

/// The system calls that make a thread or a process.
pub const SPAWNING_CALLS: &[c_long] = &[libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork, libc::SYS_vfork];

/// The system calls that fork without copying memory, which not every CPU has.
pub const VFORK_CALLS: &[c_long] = &[libc::SYS_vfork];
