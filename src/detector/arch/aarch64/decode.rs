//! Instructions, which are all one word.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand};

use crate::detector::arch::terms::{Destination, Flow, ReadWord};
use crate::detector::trace::Address;

/// The link register. The next number means the stack pointer or zero, by the operand.
pub const LINK: u16 = 30;
pub const SP_OR_ZERO: u16 = 31;

pub const NOP: u32 = 0xd503_201f;
pub const RET: u32 = 0xd65f_03c0;

/// `bti c`, where a call through a register may land.
pub const LANDING_PAD: u32 = 0xd503_245f;

/// It gives nothing for the scalable vectors and other extensions that the decoder lacks, none of which branch.
pub fn decode(word: u32) -> Option<Instruction> {
    InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())).ok()
}

/// The words of `code`, which is at `start`, each with its address.
pub fn words(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u32)> {
    (0..).zip(code.as_chunks().0).map(move |(index, &word)| (start.wrapping_add(4 * index), u32::from_le_bytes(word)))
}

/// The word at `at` in the program. Aligned reads never cross into a page that is not mapped.
pub fn fetch(at: Address, word: ReadWord<'_>) -> Option<u32> {
    Some((word(Address(at.0 & !7))?.0 >> (8 * (at.0 & 4))) as u32)
}

/// Any form of `bti`.
pub fn is_landing_pad(word: u32) -> bool {
    word & !0xc0 == LANDING_PAD & !0xc0
}

/// The address that the instruction at `at` names relative to itself.
pub fn relative_target(instruction: &Instruction, at: u64) -> Option<u64> {
    let base = if instruction.opcode == Opcode::ADRP { at & !0xfff } else { at };
    instruction.operands.iter().find_map(|operand| match *operand {
        Operand::PCOffset(offset) => Some(base.wrapping_add_signed(offset)),
        _ => None,
    })
}

pub fn immediate(operand: Operand) -> Option<u64> {
    match operand {
        Operand::Immediate(value) => Some(value.into()),
        Operand::ImmShift(value, shift) => Some(u64::from(value) << shift),
        Operand::Imm64(value) => Some(value),
        _ => None,
    }
}

/// The number of the general register that an operand is.
pub fn register(operand: Operand) -> Option<u16> {
    match operand {
        Operand::Register(_, number) | Operand::RegShift(.., number) if number != SP_OR_ZERO => Some(number),
        Operand::RegisterOrSP(_, number) => Some(number),
        _ => None,
    }
}

/// A place in memory: its base register, its offset from that, and what the instruction adds to the base.
pub fn place(operand: Operand) -> Option<(u16, i64, i64)> {
    match operand {
        Operand::RegPreIndex(base, offset, is_kept) => {
            Some((base, offset.into(), if is_kept { offset.into() } else { 0 }))
        }
        Operand::RegPostIndex(base, step) => Some((base, 0, step.into())),
        _ => None,
    }
}

/// The flow of the instruction at `at`. `held` says what a register is known to lead to.
pub fn flow_of(instruction: &Instruction, at: u64, held: impl Fn(u16) -> Option<Destination>) -> Flow {
    use Opcode::*;
    let (direct, through) = (relative_target(instruction, at), register(instruction.operands[0]));
    match instruction.opcode {
        B => Flow::Jump(direct.map(Destination::Direct)),
        BL => Flow::Call(direct.map(Destination::Direct)),
        Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ => direct.map_or(Flow::Jump(None), Flow::Branch),
        RET if through == Some(LINK) => Flow::Return,
        RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR => Flow::Return,
        RET | BR | BRAA | BRAAZ | BRAB | BRABZ => Flow::Jump(through.and_then(held)),
        BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ => Flow::Call(through.and_then(held)),
        BRK | HLT | UDF | Invalid => Flow::Trap,
        _ => Flow::Next,
    }
}

/// The bits of a branch at `from` that make it lead to `to`, if a field of so many `bits` reaches that far.
pub fn branch_field(from: u64, to: u64, bits: u32) -> Option<u32> {
    let words = to.wrapping_sub(from).cast_signed() / 4;
    (-(1 << (bits - 1))..1 << (bits - 1)).contains(&words).then_some(words as u32 & ((1 << bits) - 1))
}

/// `b`.
pub fn jump(from: u64, to: u64) -> Option<u32> {
    Some(0x1400_0000 | branch_field(from, to, 26)?)
}
