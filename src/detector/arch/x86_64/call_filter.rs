//! The code that runs inside the program ahead of a function such as `open`, and traps only for some arguments.

use super::breakpoints::BREAKPOINT;
use super::registers::Registers;
use crate::detector::trace::Address;

/// Which calls trap.
#[derive(Clone, Copy)]
pub enum Condition {
    /// The first or the second argument is a path that starts with `prefix`, which is at most 20 bytes so that short
    /// jumps will do. The code reads no further than the first byte that differs.
    PathStartsWith { prefix: &'static [u8], is_second: bool },
    /// The low half of the first argument has this value, which is below 128.
    FirstArgumentIs(u8),
}

impl Condition {
    /// The `cmp` instructions that must all find their operands equal.
    fn comparisons(self) -> Vec<Vec<u8>> {
        match self {
            Self::PathStartsWith { prefix, is_second } => {
                let register = if is_second { 0x7e } else { 0x7f };
                (0..).zip(prefix).map(|(offset, &letter)| vec![0x80, register, offset, letter]).collect()
            }
            Self::FirstArgumentIs(value) => vec![vec![0x83, 0xff, value]],
        }
    }

    /// Those with their jumps, and then the breakpoint that the jumps pass.
    fn code(self) -> Vec<u8> {
        const JUMP_IF_DIFFERENT: u8 = 0x75;
        let prepend =
            |rest: Vec<u8>, comparison| [comparison, vec![JUMP_IF_DIFFERENT, rest.len() as u8], rest].concat();
        self.comparisons().into_iter().rev().fold(BREAKPOINT.to_vec(), prepend)
    }
}

/// One function's copy of the code, by its address in the program. It changes only the flags.
#[derive(Clone, Copy)]
pub struct CallFilter {
    pub entry: Address,
    trap: Address,
}

impl CallFilter {
    /// The filter at `entry`, and its code up to [`original`](Self::original).
    pub fn new(entry: Address, condition: Condition) -> (Self, Vec<u8>) {
        let code = condition.code();
        (Self { entry, trap: entry.offset((code.len() - BREAKPOINT.len()) as u64) }, code)
    }

    /// Where the function's first instructions belong. A thread that has trapped stands here.
    pub fn original(self) -> Address {
        self.trap.offset(BREAKPOINT.len() as u64)
    }

    /// The write after which it never traps.
    pub fn disarming(self) -> (Address, &'static [u8]) {
        (self.trap, &[0x90])
    }

    /// The registers that a thread had as it entered `function`, if it has trapped here.
    pub fn stop(self, mut registers: Registers, function: Address) -> Option<Registers> {
        (Address(std::mem::replace(&mut registers.0.rip, function.0)) == self.original()).then_some(registers)
    }

    /// Leaves a wild path to the kernel, for a thread that has faulted here. It returns false for any other.
    pub fn give_up(self, registers: &mut Registers) -> bool {
        (self.entry..self.trap).contains(&registers.pc()).then(|| registers.0.rip = self.original().0).is_some()
    }
}
