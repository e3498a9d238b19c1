//! Reads a function's instructions, and moves its first elsewhere to make room for a jump.

use std::ops::Range;

use yaxpeax_arm::armv8::a64::{Instruction, Opcode, Operand};

use super::decode::{
    LANDING_PAD, branch_field, decode, flow_of, immediate, is_landing_pad, jump, place, register, relative_target,
    words,
};
use crate::arch::assemble;
use crate::detector::arch::terms::{Destination, Detour, Flow};
use crate::detector::trace::Address;

/// A jump goes 128 MiB.
pub const JUMP_REACH: u64 = 96 << 20;

pub const MOVED_LIMIT: usize = 16;

/// The registers below this are a callee's to change.
const FIRST_CALLEE_SAVED: usize = 19;

/// One instruction of a sweep.
struct Step {
    flow: Flow,
    next: u64,
    /// The address that it completes.
    names: Option<u64>,
    /// The constant in x1 before it.
    second_argument: Option<u64>,
}

/// Reads `code` from start to end. An address takes two instructions, so what each register has been set to is kept.
fn sweep(code: &[u8], start: u64) -> impl Iterator<Item = Step> {
    let mut held = [None; 32];
    words(code, start).map(move |(at, word)| {
        let second_argument = constant(held[1]);
        let mut step = Step { flow: Flow::Next, next: at.wrapping_add(4), names: None, second_argument };
        let Some(instruction) = decode(word) else { return step };
        step.flow = flow_of(&instruction, at, |number| held[usize::from(number)]);
        match step.flow {
            Flow::Next => {
                let value;
                (value, step.names) = result_of(&instruction, at, |number| constant(held[usize::from(number)]));
                if let Some(written) = register(instruction.operands[0]).filter(|_| !is_store(word)) {
                    held[usize::from(written)] = value;
                }
            }
            Flow::Call(_) => held[..FIRST_CALLEE_SAVED].fill(None),
            _ => {}
        }
        step
    })
}

fn constant(held: Option<Destination>) -> Option<u64> {
    if let Some(Destination::Direct(value)) = held { Some(value) } else { None }
}

/// Whether it is in the group of loads and stores, and has the bits of a plain store of one register or two.
fn is_store(word: u32) -> bool {
    word & 0x3ac0_0000 == 0x3800_0000 || word & 0x3a40_0000 == 0x2800_0000
}

/// What an instruction leaves in its first operand, and the address that it names.
fn result_of(it: &Instruction, at: u64, known: impl Fn(u16) -> Option<u64>) -> (Option<Destination>, Option<u64>) {
    let [_, second, third, _] = it.operands;
    let in_memory = || {
        let (base, offset, _) = place(second).or_else(|| place(third))?;
        Some(known(base)?.wrapping_add_signed(offset))
    };
    let named = match it.opcode {
        Opcode::ADRP => return (relative_target(it, at).map(Destination::Direct), None),
        Opcode::MOVZ => return (immediate(second).map(Destination::Direct), None),
        Opcode::ADD => {
            register(second).and_then(&known).zip(immediate(third)).map(|(page, rest)| page.wrapping_add(rest))
        }
        _ => relative_target(it, at).or_else(in_memory),
    };
    let value = match it.opcode {
        Opcode::ADD | Opcode::ADR => named.map(Destination::Direct),
        Opcode::LDR => named.map(Destination::Through),
        _ => None,
    };
    (value, named)
}

impl Step {
    fn destination(&self) -> Option<Destination> {
        match self.flow {
            Flow::Call(to) | Flow::Jump(to) => to,
            Flow::Branch(to) => Some(Destination::Direct(to)),
            _ => None,
        }
    }
}

pub fn destinations(code: &[u8], start: u64) -> impl Iterator<Item = Destination> {
    sweep(code, start).filter_map(|step| step.destination())
}

pub fn data_addresses(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    sweep(code, start).filter_map(|step| step.names)
}

pub fn flows(code: &[u8], start: u64) -> impl Iterator<Item = (Flow, u64)> {
    sweep(code, start).map(|step| (step.flow, step.next))
}

/// On its way, it may do what an entry of a PLT does: set x16 and x17, and check a signature.
pub fn forwards_to(code: &[u8], start: u64) -> Option<Destination> {
    let is_on_the_way = |it: Instruction| {
        matches!(it.opcode, Opcode::HINT | Opcode::AUTIA1716)
            || matches!(
                (it.opcode, register(it.operands[0])),
                (Opcode::ADRP | Opcode::LDR | Opcode::ADD, Some(16 | 17))
            )
    };
    let (_, step) =
        words(code, start).zip(sweep(code, start)).find(|&((_, word), _)| !decode(word).is_some_and(is_on_the_way))?;
    if let Flow::Jump(to) = step.flow { to } else { None }
}

pub fn is_leaf(code: &[u8], start: u64) -> bool {
    sweep(code, start).all(|step| match step.flow {
        Flow::Next | Flow::Return => true,
        Flow::Branch(to) | Flow::Jump(Some(Destination::Direct(to))) => to.wrapping_sub(start) < code.len() as u64,
        _ => false,
    })
}

pub fn second_arguments(code: &[u8], start: u64, is_wanted: impl Fn(Destination) -> bool) -> Vec<Option<u32>> {
    let calls = sweep(code, start).filter(|step| step.destination().is_some_and(&is_wanted));
    calls.map(|step| step.second_argument.map(|value| value as u32)).collect()
}

impl Detour {
    /// A landing pad stays where it is. So that a filter never has a signed return address, an instruction that signs
    /// it is moved too, and since that is also a landing pad, a plain one takes its place.
    pub fn new(function: &Range<Address>, code: &[u8], to: Address, moved_to: Address) -> Option<Self> {
        let body = code.get(..(function.end.0 - function.start.0) as usize)?;
        let mut rest = words(body, function.start.0).skip_while(|&(_, word)| is_landing_pad(word));
        let (at, first) = rest.next()?;
        let (mut patch, mut moved) = (Vec::new(), Vec::new());
        let (last_at, last) = if matches!(decode(first)?.opcode, Opcode::PACIASP | Opcode::PACIBSP) {
            patch.push(LANDING_PAD);
            moved.push(first);
            rest.next()?
        } else {
            (at, first)
        };
        if last_at != at && destinations(body, function.start.0).any(|to| to == Destination::Direct(last_at)) {
            return None;
        }
        patch.push(jump(last_at, to.0)?);
        let end = |moved: &[u32]| moved_to.0 + 4 * moved.len() as u64;
        moved.extend(relocated(last, last_at, end(&moved))?);
        moved.push(jump(end(&moved), last_at + 4)?);
        Some(Self { at: Address(at), jump: assemble(&patch), moved: assemble(&moved) })
    }
}

/// Instructions that do at `to` what `word` does at `from`.
fn relocated(word: u32, from: u64, to: u64) -> Option<Vec<u32>> {
    let instruction = decode(word)?;
    let Some(target) = relative_target(&instruction, from) else { return Some(vec![word]) };
    // A conditional branch reaches only a little way, so its opposite skips a jump.
    let around_jump = |field_bits: u32, opposite: u32| {
        let skip = word & !(((1 << field_bits) - 1) << 5) | 2 << 5;
        Some(vec![skip ^ opposite, jump(to + 4, target)?])
    };
    match (instruction.opcode, instruction.operands[0]) {
        (Opcode::B, _) => Some(vec![jump(to, target)?]),
        (Opcode::CBZ | Opcode::CBNZ, _) => around_jump(19, 1 << 24),
        (Opcode::TBZ | Opcode::TBNZ, _) => around_jump(14, 1 << 24),
        (Opcode::ADRP, Operand::Register(..)) => {
            let pages = branch_field((to >> 12) * 4, (target >> 12) * 4, 21)?;
            Some(vec![word & 0x9f00_001f | (pages & 3) << 29 | (pages >> 2) << 5])
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::decode::{NOP, RET};
    use super::*;

    const SIGN: u32 = 0xd503_233f;

    fn detour(code: &[u32]) -> Option<Detour> {
        let function = Address(0x50_0000).span(4 * code.len() as u64);
        Detour::new(&function, &assemble(code), Address(0x1000), Address(0x2000))
    }

    #[test]
    fn a_moved_branch_keeps_its_destination() {
        // cbz x0, +8
        let detour = detour(&[LANDING_PAD, 0xb400_0040, NOP, RET]).unwrap();
        assert_eq!(detour.at, Address(0x50_0004));
        assert!(destinations(&detour.jump, 0x50_0004).eq([Destination::Direct(0x1000)]));
        assert!(destinations(&detour.moved, 0x2000).eq([0x2008, 0x50_000c, 0x50_0008].map(Destination::Direct)));
        assert_eq!(decode(words(&detour.moved, 0).next().unwrap().1).unwrap().opcode, Opcode::CBNZ);
    }

    #[test]
    fn a_signature_is_made_after_the_filter_and_its_landing_pad_stays() {
        // adrp x1, +0x3000
        let detour = detour(&[SIGN, 0xf000_0001, RET]).unwrap();
        assert!(detour.jump.starts_with(&LANDING_PAD.to_le_bytes()) && detour.moved.starts_with(&SIGN.to_le_bytes()));
        let (at, word) = words(&detour.moved, 0x2000).nth(1).unwrap();
        assert_eq!(relative_target(&decode(word).unwrap(), at), Some(0x50_3000));
    }

    #[test]
    fn an_entry_of_a_plt_leads_through_its_slot() {
        // adrp x16, +0x3000; ldr x17, [x16, #24]; add x16, x16, #24; br x17
        let code = assemble(&[LANDING_PAD, 0xf000_0010, 0xf940_0e11, 0x9100_6210, 0xd61f_0220]);
        assert!(forwards_to(&code, 0x1230) == Some(Destination::Through(0x4018)));
    }
}
