//! Follows one call of a function without a breakpoint at its end.

use crate::detector::arch::Registers;
use crate::detector::target::Memory;
use crate::detector::trace::Address;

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
