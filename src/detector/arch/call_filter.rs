//! The code that runs inside the program ahead of a function such as `open`, and traps only for some arguments.

use super::cpu::breakpoints::NOP;
use super::cpu::call_filter::MASK_OFFSET;
use super::cpu::registers::Registers;
use super::terms::Condition;
use crate::arch::BREAKPOINT;
use crate::detector::trace::Address;

/// One function's copy of the code, by its address in the program.
#[derive(Clone, Copy)]
pub struct CallFilter {
    pub entry: Address,
    trap: Address,
}

impl CallFilter {
    /// The filter at `entry`, and its code up to [`original`](Self::original).
    pub fn new(entry: Address, condition: Condition<'_>) -> (Self, Vec<u8>) {
        let code = condition.code();
        (Self { entry, trap: entry.offset((code.len() - BREAKPOINT.len()) as u64) }, code)
    }

    /// Where the function's first instructions belong.
    pub fn original(self) -> Address {
        self.trap.offset(BREAKPOINT.len() as u64)
    }

    /// The write that sets the mask of [`Condition::FirstArgumentInMask`]. A thread may run the code meanwhile.
    pub fn masking(self, mask: u64) -> (Address, [u8; 8]) {
        (self.entry.offset(MASK_OFFSET), mask.to_le_bytes())
    }

    /// The write after which it never traps.
    pub fn disarming(self) -> (Address, &'static [u8]) {
        (self.trap, NOP)
    }

    /// The registers that a thread had as it entered `function`, if it has trapped here.
    pub fn stop(self, mut registers: Registers, function: Address) -> Option<Registers> {
        registers.rewind_to_breakpoint();
        let is_here = registers.pc() == self.trap;
        registers.set_pc(function);
        is_here.then_some(registers)
    }

    /// Leaves a wild path to the kernel, for a thread that has faulted here. It returns false for any other.
    pub fn give_up(self, registers: &mut Registers) -> bool {
        (self.entry..self.trap).contains(&registers.pc()).then(|| registers.set_pc(self.original())).is_some()
    }
}
