//! Does for a thread the instructions that functions begin with, so that their breakpoints need never be lifted.

use yaxpeax_arm::armv8::a64::{Opcode, Operand, SizeCode};

use super::decode::{NOP, SP_OR_ZERO, decode, is_landing_pad, register, relative_target};
use super::effects::EffectDecoder;
use super::registers::Registers;
use crate::detector::arch::terms::{Access, Effect};
use crate::detector::trace::Address;

/// The most effects that a move of whole registers has: a pair, and the change of its base.
const EFFECT_LIMIT: usize = 3;

#[derive(Clone, Copy)]
pub(in crate::detector::arch) enum Emulated {
    /// It moves whole registers, and does no more than these.
    Moves([Option<Effect>; EFFECT_LIMIT]),
    Set {
        register: u16,
        value: u64,
    },
    /// It loads so many bytes, and clears the rest of its register.
    LoadPart {
        register: u16,
        base: u16,
        offset: i64,
        size: usize,
    },
    Jump(u64),
    /// It jumps if the bits of `mask` in a register are all zero, or else if they are not.
    Branch {
        register: u16,
        mask: u64,
        if_zero: bool,
        to: u64,
    },
}

impl Emulated {
    pub fn new(at: Address, word: u32) -> Option<Self> {
        if word == NOP || is_landing_pad(word) {
            return Some(Self::Moves([None; EFFECT_LIMIT]));
        }
        let (it, code) = (decode(word)?, word.to_le_bytes());
        let (first, target) = (register(it.operands[0]), relative_target(&it, at.0));
        let branch = |mask, if_zero| Some(Self::Branch { register: first?, mask, if_zero, to: target? });
        match (it.opcode, it.operands) {
            (Opcode::B, _) => target.map(Self::Jump),
            (Opcode::ADR | Opcode::ADRP, _) => Some(Self::Set { register: first?, value: target? }),
            (Opcode::MOVZ, [_, Operand::ImmShift(value, shift), ..]) => {
                Some(Self::Set { register: first?, value: u64::from(value) << shift })
            }
            (
                Opcode::LDR | Opcode::LDRB,
                [Operand::Register(SizeCode::W, _), Operand::RegPreIndex(base, offset, false), ..],
            ) => {
                let size = if it.opcode == Opcode::LDR { 4 } else { 1 };
                Some(Self::LoadPart { register: first?, base, offset: offset.into(), size })
            }
            (Opcode::CBZ | Opcode::CBNZ, [Operand::Register(size, _), ..]) => {
                branch(if size == SizeCode::X { u64::MAX } else { u32::MAX.into() }, it.opcode == Opcode::CBZ)
            }
            (Opcode::TBZ | Opcode::TBNZ, [_, Operand::Imm16(bit), ..]) => branch(1 << bit, it.opcode == Opcode::TBZ),
            _ => {
                let mut decoder = EffectDecoder::new(&code, at.0);
                let effects = decoder.moves(at.0)?;
                Some(Self::Moves(std::array::from_fn(|index| effects.get(index).copied())))
            }
        }
    }

    /// It fails, and changes no register, where the instruction would fault or the stack has yet to grow.
    pub fn run(&self, registers: &mut Registers, memory: &Access<'_>) -> Option<()> {
        let (mut new, mut next) = (*registers, registers.pc().0.wrapping_add(4));
        match *self {
            Self::Moves(effects) => effects.into_iter().flatten().try_for_each(|it| apply(it, &mut new, memory))?,
            Self::Set { register, value } => *slot(&mut new, register) = value,
            Self::LoadPart { register, base, offset, size } => {
                *slot(&mut new, register) = load(&mut new, base, offset, size, memory)?
            }
            Self::Jump(to) => next = to,
            Self::Branch { register, mask, if_zero, to } if (*slot(&mut new, register) & mask == 0) == if_zero => {
                next = to
            }
            Self::Branch { .. } => {}
        }
        new.set_pc(Address(next));
        *registers = new;
        Some(())
    }
}

fn apply(effect: Effect, registers: &mut Registers, memory: &Access<'_>) -> Option<()> {
    match effect {
        Effect::Copy { to, from, plus } => *slot(registers, to.0) = slot(registers, from.0).wrapping_add_signed(plus),
        Effect::Load { to, base, offset } => *slot(registers, to.0) = load(registers, base.0, offset, 8, memory)?,
        // We can write where the thread itself could not, and would set off no watchpoint, so only its stack will do.
        Effect::Store { base, offset, from: Some(from), .. } if base.0 == SP_OR_ZERO => {
            let at = Address(registers.raw.sp.wrapping_add_signed(offset));
            if !(memory.write)(at, &slot(registers, from.0).to_le_bytes()) {
                return None;
            }
        }
        _ => return None,
    }
    Some(())
}

fn load(registers: &mut Registers, base: u16, offset: i64, size: usize, memory: &Access<'_>) -> Option<u64> {
    let (at, mut bytes) = (Address(slot(registers, base).wrapping_add_signed(offset)), [0; 8]);
    (memory.read)(at, &mut bytes[..size]).then(|| u64::from_le_bytes(bytes))
}

fn slot(Registers { raw, .. }: &mut Registers, number: u16) -> &mut u64 {
    raw.regs.get_mut(usize::from(number)).unwrap_or(&mut raw.sp)
}
