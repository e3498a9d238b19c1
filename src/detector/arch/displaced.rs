//! Getting a thread past a breakpoint without a step.

use super::cpu::breakpoints::Displaced;
use super::cpu::registers::Registers;
use super::terms::Access;
use crate::detector::trace::Address;

impl Displaced {
    /// Does what the instruction would have done, for a thread whose PC is at it. If it cannot, the thread must step.
    pub fn emulate(
        &self,
        registers: &mut Registers,
        has_breakpoint: impl Fn(Address) -> bool,
        memory: &Access<'_>,
    ) -> bool {
        if !self.is_return() {
            return self.emulated.is_some_and(|emulated| emulated.run(registers, memory).is_some());
        }
        self.other_return().filter(|&other| !has_breakpoint(other)).map(|other| registers.set_pc(other)).is_some()
    }
}
