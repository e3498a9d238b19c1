//! Follows one call of a function without a breakpoint at its end.

use crate::detector::arch::Registers;
use crate::detector::target::Memory;
use crate::detector::trace::Address;

/// A call that a thread was seen to enter.
#[derive(Clone, Copy)]
pub struct Call {
    entry: Registers,
    pub returns_to: Address,
}

impl Call {
    /// The call that a thread with these registers has just entered.
    pub fn entered(memory: &dyn Memory, registers: &Registers) -> Option<Self> {
        Some(Self { entry: *registers, returns_to: registers.return_address(&|at| memory.pointer(at))? })
    }

    /// Whether a thread that now has these registers is still inside it.
    pub fn is_active(&self, memory: &dyn Memory, registers: &Registers) -> bool {
        registers.is_inside_call(&self.entry, self.returns_to, &|at| memory.pointer(at))
    }

    /// Whether a thread that is at its return address has come from this very call.
    pub fn has_returned(&self, registers: &Registers) -> bool {
        self.in_caller().sp() == registers.sp()
    }

    /// The registers to unwind its caller from, with the PC inside the instruction that has called.
    pub fn in_caller(&self) -> Registers {
        let mut registers = self.entry;
        registers.return_to(Address(self.returns_to.0.wrapping_sub(1)));
        registers
    }
}
