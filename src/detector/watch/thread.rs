//! What the watcher remembers of one thread.

use nix::unistd::Pid;

use super::memory::Memory;
use super::watchpoints::Watchpoints;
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
    /// The call that a thread whose stack pointer is `sp` has just entered.
    pub fn entered(memory: &Memory, sp: u64) -> Option<Self> {
        Some(Self { slot: Address(sp), returns_to: memory.pointer(Address(sp))? })
    }

    /// Whether a thread whose stack pointer is now `sp` is still inside it.
    pub fn is_active(&self, memory: &Memory, sp: u64) -> bool {
        sp <= self.slot.0 && memory.pointer(self.slot) == Some(self.returns_to)
    }
}

pub struct Thread {
    pub process: Pid,
    pub number: u32,
    /// `None` before the first `exec`, in a program that cannot be watched, and once the thread is exiting.
    pub space: Option<SpaceId>,
    pub exiting: bool,
    pub watchpoints: Watchpoints,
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
    pub passing: Option<(Address, u64)>,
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
            watchpoints: Watchpoints::default(),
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
