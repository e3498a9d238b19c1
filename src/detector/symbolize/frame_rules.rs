//! The frame rules of one function of JIT code, from an FDE.

use std::ops::Range;

use addr2line::gimli::{
    self, BaseAddresses, CfaRule, FrameDescriptionEntry, Reader, Register, RegisterRule, UnwindContext, UnwindSection,
};

use crate::detector::arch::{
    self, CALLEE_SAVED, FRAME_POINTER, HAS_LINK_REGISTER, RETURN_ADDRESS, STACK_POINTER, UnwindRegisters,
};
use crate::detector::trace::Address;

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    Unchanged,
    /// At this offset from the canonical frame address.
    At(i64),
    /// It is undefined, in another register, or given by an expression.
    Otherwise,
}

/// The rules from one instruction on.
#[derive(Clone, Debug)]
pub struct Row {
    pub start: u64,
    /// The canonical frame address as a register and an offset, if it has that form and is the caller's stack pointer.
    pub frame: Option<(Register, i64)>,
    pub return_address: Saved,
    /// In the order of `CALLEE_SAVED`.
    pub saved: [Saved; CALLEE_SAVED.len()],
}

#[derive(Clone, Debug)]
pub struct FrameRules {
    pub code: Range<Address>,
    /// There are none if they could not be worked out, or are those of a signal's frame.
    pub rows: Vec<Row>,
}

impl FrameRules {
    pub fn new<R: Reader<Offset = usize>>(
        entry: &FrameDescriptionEntry<R>,
        section: &impl UnwindSection<R>,
        bases: &BaseAddresses,
        context: &mut UnwindContext<usize>,
    ) -> Self {
        let mut rows = || {
            let (mut table, mut rows) = (entry.rows(section, bases, context)?, Vec::new());
            while let Some(row) = table.next_row()? {
                let saved = |register| match row.register(register) {
                    None | Some(RegisterRule::SameValue) => Saved::Unchanged,
                    Some(RegisterRule::Offset(offset)) => Saved::At(offset),
                    Some(_) => Saved::Otherwise,
                };
                let frame = match *row.cfa() {
                    CfaRule::RegisterAndOffset { register, offset } if saved(STACK_POINTER) == Saved::Unchanged => {
                        Some((register, offset))
                    }
                    _ => None,
                };
                let return_address = saved(entry.cie().return_address_register());
                rows.push(Row { start: row.start_address(), frame, return_address, saved: CALLEE_SAVED.map(saved) });
            }
            gimli::Result::Ok(rows)
        };
        let rows = if entry.is_signal_trampoline() { Vec::new() } else { rows().unwrap_or_default() };
        Self { code: Address(entry.initial_address()).span(entry.len()), rows }
    }

    pub fn row_at(&self, at: Address) -> Option<&Row> {
        let rows = &self.rows[..self.rows.partition_point(|row| row.start <= at.0)];
        rows.last().filter(|_| self.code.contains(&at))
    }
}

impl Row {
    /// Whether it is one that [`unwind`](Self::unwind) can follow.
    pub fn is_plain(&self) -> bool {
        let is_in_register = HAS_LINK_REGISTER && self.return_address == Saved::Unchanged;
        matches!(self.frame, Some((STACK_POINTER | FRAME_POINTER, _)))
            && (is_in_register || matches!(self.return_address, Saved::At(_)))
    }

    /// The return address of the frame that has these registers, and its caller's registers. A frame that `has_called`
    /// another has lost what was in its link register.
    pub(super) fn unwind(
        &self,
        own: &UnwindRegisters,
        has_called: bool,
        mut word: impl FnMut(u64) -> Option<u64>,
    ) -> Option<(u64, UnwindRegisters)> {
        let ((base, offset), (stack, frame)) = (self.frame?, arch::pointers_of(own));
        let top = if base == STACK_POINTER { stack } else { frame }.wrapping_add_signed(offset);
        let mut value_of = |register| match self.rule_for(register) {
            Saved::At(offset) => word(top.wrapping_add_signed(offset)),
            Saved::Unchanged | Saved::Otherwise => None,
        };
        let saved_pc = match self.return_address {
            Saved::Unchanged => arch::link_register(own).filter(|_| !has_called && top >= stack)?,
            _ => value_of(RETURN_ADDRESS).filter(|_| top > stack)?,
        };
        let frame = value_of(FRAME_POINTER).unwrap_or(frame);
        Some(arch::callers_registers(own, saved_pc, top, frame)).filter(|&(caller, _)| caller != 0)
    }

    fn rule_for(&self, register: Register) -> Saved {
        CALLEE_SAVED.iter().position(|&it| it == register).map_or(self.return_address, |index| self.saved[index])
    }
}
