//! What the watcher remembers of one thread.

use nix::unistd::Pid;

use crate::detector::arch::{DebugRegisters, Registers};
use crate::detector::target::Memory;
use crate::detector::trace::{Address, ListenerKey};

/// Names an address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpaceId(pub u64);

/// A call that a thread was seen to enter.
#[derive(Clone, Copy)]
pub struct Call {
    /// Where its return address is, and what that is.
    pub slot: Address,
    pub returns_to: Address,
}

impl Call {
    /// The call that a thread with these registers has just entered.
    pub fn entered(memory: &dyn Memory, registers: &Registers) -> Option<Self> {
        let slot = registers.return_slot();
        Some(Self { slot, returns_to: memory.pointer(slot)? })
    }

    /// Whether a thread that now has these registers is still inside it.
    pub fn is_active(&self, memory: &dyn Memory, registers: &Registers) -> bool {
        registers.sp() <= self.slot && memory.pointer(self.slot) == Some(self.returns_to)
    }
}

pub struct Thread {
    pub process: Pid,
    pub number: u32,
    /// `None` before the first `exec`, in a program that cannot be watched, and once the thread is exiting.
    pub space: Option<SpaceId>,
    pub exiting: bool,
    pub watchpoints: DebugRegisters,
    /// The last interruption of a system call was hidden from it.
    pub just_hidden: bool,
    /// It has written a descriptor or called a hook.
    pub uses_jit: bool,
    /// Its latest call of `notifyObjectLoaded`, until that reaches the hook.
    pub loading: Option<(ListenerKey, Call)>,
    /// The same for `notifyFreeingObject`.
    pub freeing: Option<(ListenerKey, Call)>,
    /// Its call of a function that will return LLVM's listener.
    pub in_factory: Option<Call>,
    /// The breakpoint that it has yet to step over, and its stack pointer there. Hitting that again is no new event.
    pub passing: Option<(Address, Address)>,
    /// That breakpoint is lifted for it just now.
    pub stepping: bool,
}

impl Thread {
    pub fn new(process: Pid, number: u32, space: Option<SpaceId>) -> Self {
        Self {
            process,
            number,
            space,
            exiting: false,
            watchpoints: DebugRegisters::default(),
            just_hidden: false,
            uses_jit: false,
            loading: None,
            freeing: None,
            in_factory: None,
            passing: None,
            stepping: false,
        }
    }
}
