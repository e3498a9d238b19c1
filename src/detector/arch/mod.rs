//! All that the detector knows of a CPU: registers by role, traps, instructions, filters and relocations.
//!
//! Each CPU is a folder that offers the same names, which are listed here and explained in `x86_64`.

mod call_filter;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod cpu;
mod displaced;
mod filter_layout;
mod free_filter;
mod terms;

pub use self::call_filter::CallFilter;
pub use self::cpu::USER_ADDRESSES;
pub use self::cpu::breakpoints::{BREAKPOINT_SIGNAL_CODE, Displaced};
pub use self::cpu::effects::{
    CALLEE_SAVED, ENTRY_FRAME_SIZE, EffectDecoder, FRAME_POINTER, LONGEST_INSTRUCTION, REGISTER_COUNT, RETURN_ADDRESS,
    STACK_POINTER, register_name,
};
pub use self::cpu::instructions::{
    JUMP_REACH, data_addresses, destinations, flows, forwards_to, is_leaf, second_arguments,
};
pub use self::cpu::linkage::{
    ADDRESS_RELOCATIONS, CALL_RELOCATIONS, COPY_RELOCATIONS, DYNAMIC_LINKER, code_may_lead_to,
};
pub use self::cpu::registers::Registers;
pub use self::cpu::system_calls::{
    EPOLL_CALLS, FORGETS_SYSTEM_CALLS, POLL_CALLS, SPAWNING_CALLS, SYS_SENDFILE, SYSTEM_CALL, VFORK_CALLS,
};
pub use self::cpu::unwinding::{
    HAS_LINK_REGISTER, SIGNAL_RETURN, UnwindCache, UnwindRegisters, UnwindTables, callers_registers, interrupted,
    link_register, normal_exits, pointers_of,
};
pub use self::cpu::watchpoints::{DebugRegisters, WATCHPOINT_SLOTS};
pub use self::filter_layout::{HEADER_SIZE, Slots, region_marks};
pub use self::free_filter::{Extent, Filter, FilterStop};
pub use self::terms::{Access, Condition, Destination, Detour, Effect, Flow, Prologue, Watch};
pub use crate::arch::{BREAKPOINT, MACHINE, NAME, SMALLEST_PAGE, TRIPLE, page_size};
