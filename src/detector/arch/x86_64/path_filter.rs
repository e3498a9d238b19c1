//! The code that runs inside the program ahead of `open` and its relatives, and traps only for some paths.

use super::breakpoints::BREAKPOINT;
use super::registers::Registers;
use crate::detector::trace::Address;

/// `cmp byte ptr [register + offset], letter` and `jne`, each with its operands.
const COMPARISON_SIZE: u64 = 4 + 2;

/// One function's copy of the code, by its address in the program. It changes only the flags.
#[derive(Clone, Copy)]
pub struct PathFilter {
    pub entry: Address,
    /// It traps if the path starts with this, which is at most 20 bytes so that short jumps will do.
    pub prefix: &'static [u8],
    /// Whether the path is the function's second argument, and not its first.
    pub is_second: bool,
}

impl PathFilter {
    /// The code up to [`original`](Self::original). It reads no further than the first byte that differs.
    pub fn code(self) -> Vec<u8> {
        let register = if self.is_second { 0x7e } else { 0x7f };
        let comparisons = (0..).zip(self.prefix).flat_map(|(offset, &letter)| {
            let rest = self.original().0 - self.entry.0 - COMPARISON_SIZE * (u64::from(offset) + 1);
            [0x80, register, offset, letter, 0x75, rest as u8]
        });
        comparisons.chain(BREAKPOINT.iter().copied()).collect()
    }

    fn trap(self) -> Address {
        self.entry.offset(COMPARISON_SIZE * self.prefix.len() as u64)
    }

    /// Where the function's first instructions belong. A thread that has trapped stands here.
    pub fn original(self) -> Address {
        self.trap().offset(BREAKPOINT.len() as u64)
    }

    /// The write after which it never traps.
    pub fn disarming(self) -> (Address, &'static [u8]) {
        (self.trap(), &[0x90])
    }

    /// The registers that a thread had as it entered `function`, if it has trapped here.
    pub fn stop(self, mut registers: Registers, function: Address) -> Option<Registers> {
        (Address(std::mem::replace(&mut registers.0.rip, function.0)) == self.original()).then_some(registers)
    }

    /// Leaves a wild path to the kernel, for a thread that has faulted here. It returns false for any other.
    pub fn give_up(self, registers: &mut Registers) -> bool {
        (self.entry..self.trap()).contains(&registers.pc()).then(|| registers.0.rip = self.original().0).is_some()
    }
}
