//! The code that runs inside the program ahead of `free` and its relatives.
//!
//! The code traps only if the block holds an address that is in the table. It allocates nothing, takes no lock, and
//! keeps every integer register, since a compiler may know that a small `operator delete` leaves some alone.

use std::ops::Range;

use super::cpu::breakpoints::NOP;
use super::cpu::free_filter::TEMPLATE;
use super::cpu::instructions::MOVED_LIMIT;
use super::cpu::registers::Registers;
use super::filter_layout::CODE_SIZE;
use crate::arch::page_size;
use crate::detector::trace::Address;

/// How the filter learns the size of the block that a function is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// It does not, and looks up the block's first address alone.
    StartOnly,
    SecondArgument,
    /// The second argument, rounded up.
    WholePages,
    /// It calls the allocator's `size_of`, but only if `is_owned`, where there is one, says that it may.
    Asked {
        size_of: Address,
        is_owned: Option<Address>,
    },
}

/// Why a thread has trapped in a filter.
pub enum FilterStop {
    /// The function is about to be given a block that holds a watched address.
    Hit { block: Range<Address>, second_argument: u64 },
    /// The call that [`Filter::follow`] asked for has returned.
    Returned { result: Address },
}

/// One function's copy of the code, by its address in the program.
#[derive(Clone, Copy)]
pub struct Filter(pub Address);

impl Filter {
    /// The room that a copy needs, with the function's first instructions after it.
    pub const SIZE: u64 = (CODE_SIZE + MOVED_LIMIT) as u64;

    /// The code that the function's first instructions must follow. It passes calls from the code in `exempt` straight on.
    pub fn code(self, table: Address, extent: Extent, exempt: &Range<Address>) -> Vec<u8> {
        let at = |label: u64| self.0.offset(label);
        let (measure, size_of, is_owned) = match extent {
            Extent::StartOnly => (at(TEMPLATE.start_only), Address::NULL, Address::NULL),
            Extent::SecondArgument => (at(TEMPLATE.second_argument), Address::NULL, Address::NULL),
            Extent::WholePages => (at(TEMPLATE.whole_pages), Address::NULL, Address::NULL),
            Extent::Asked { size_of, is_owned: None } => (size_of, Address::NULL, Address::NULL),
            Extent::Asked { size_of, is_owned: Some(is_owned) } => (at(TEMPLATE.if_owned), size_of, is_owned),
        };
        let words =
            [table.0, measure.0, size_of.0, is_owned.0, exempt.start.0, exempt.end.0 - exempt.start.0, page_size() - 1];
        let words = words.map(u64::to_le_bytes);
        let words = words.as_flattened();
        [words, &TEMPLATE.code[words.len()..TEMPLATE.original as usize]].concat()
    }

    pub fn entry(self) -> Address {
        self.0.offset(TEMPLATE.entry)
    }

    /// The writes after which it never traps.
    pub fn disarming(self) -> [(Address, &'static [u8]); 2] {
        [TEMPLATE.hit, TEMPLATE.returned].map(|trap| (self.0.offset(trap), NOP))
    }

    /// Reads a trap, and gives the registers that a thread has as it enters `function`, to unwind from.
    pub fn stop(self, mut registers: Registers, function: Address) -> Option<(FilterStop, Registers)> {
        registers.rewind_to_breakpoint();
        let label = registers.pc().0.wrapping_sub(self.0.0);
        let stop = if label == TEMPLATE.hit {
            let ([start, second_argument, ..], size) = (registers.arguments(), registers.leave_filter());
            FilterStop::Hit { block: Address(start)..Address(start.saturating_add(size)), second_argument }
        } else if label == TEMPLATE.returned {
            FilterStop::Returned { result: Address(registers.result()) }
        } else {
            return None;
        };
        registers.set_pc(function);
        Some((stop, registers))
    }

    /// Has a thread that is stopped at a hit call the function, and trap again when that returns.
    pub fn follow(self, registers: &mut Registers) {
        registers.set_pc(self.0.offset(TEMPLATE.follow));
    }

    /// Gives up on the size of a block, for a thread in the allocator's `size_of`, which returns to `returns_to`. It
    /// returns false if the thread is somewhere else.
    pub fn give_up_measuring(self, registers: &mut Registers, returns_to: Address) -> bool {
        let is_measuring = returns_to == self.0.offset(TEMPLATE.measured);
        if is_measuring {
            registers.return_to(returns_to);
            registers.set_result(0);
        }
        is_measuring
    }
}
