//! What each instruction does to the registers and the stack, as far as frame rules are concerned.

use gimli::{AArch64, Register};
use yaxpeax_arm::armv8::a64::{Instruction, Opcode, Operand, SizeCode};

use super::decode::{LINK, NOP, SP_OR_ZERO, decode, flow_of, immediate, place, register, words};
use crate::detector::arch::terms::{Effect, Flow, Prologue};

pub const STACK_POINTER: Register = AArch64::SP;
pub const FRAME_POINTER: Register = AArch64::X29;
pub const RETURN_ADDRESS: Register = AArch64::X30;
pub const CALLEE_SAVED: [Register; 11] = {
    use AArch64 as A;
    [A::X19, A::X20, A::X21, A::X22, A::X23, A::X24, A::X25, A::X26, A::X27, A::X28, A::X29]
};

pub const REGISTER_COUNT: usize = 32;
pub const ENTRY_FRAME_SIZE: i64 = 0;
pub const LONGEST_INSTRUCTION: u64 = 4;

pub fn register_name(register: Register) -> String {
    AArch64::register_name(register).unwrap_or("?").to_lowercase()
}

impl Prologue {
    /// gdb follows most prologues here. It is sure to give up only at a `nop` or a branch.
    pub fn of(code: &[u8]) -> Self {
        for (at, word) in words(code, 0) {
            let Some(instruction) = decode(word) else { break };
            if word == NOP || !matches!(flow_of(&instruction, at, |_| None), Flow::Next) {
                return Self::None;
            }
            if instruction.operands.into_iter().any(|operand| register(operand) == Some(LINK)) {
                break;
            }
        }
        Self::SavesLinkRegister
    }
}

pub struct EffectDecoder<'a> {
    code: &'a [u8],
    start: u64,
    effects: Vec<Effect>,
}

impl<'a> EffectDecoder<'a> {
    pub fn new(code: &'a [u8], start: u64) -> Self {
        Self { code, start, effects: Vec::new() }
    }

    fn instruction(&self, at: u64) -> Option<Instruction> {
        let position = usize::try_from(at.checked_sub(self.start)?).ok()?;
        let word = u32::from_le_bytes(*self.code.get(position..)?.first_chunk()?);
        decode(word).filter(|it| !matches!(it.opcode, Opcode::UDF | Opcode::Invalid))
    }

    pub fn text(&mut self, at: u64) -> String {
        self.instruction(at).map(|instruction| instruction.to_string()).unwrap_or_default()
    }

    pub fn decode(&mut self, at: u64) -> Option<(Flow, u64, &[Effect])> {
        let instruction = self.instruction(at)?;
        let flow = flow_of(&instruction, at, |_| None);
        self.effects.clear();
        if matches!(flow, Flow::Next) && self.add_move(&instruction).is_none() {
            self.add_other(&instruction);
        }
        Some((flow, at.wrapping_add(4), &self.effects))
    }

    /// The effects of the instruction at `at`, if they are all that it does.
    pub(super) fn moves(&mut self, at: u64) -> Option<&[Effect]> {
        self.effects.clear();
        self.add_move(&self.instruction(at)?).map(|()| &self.effects[..])
    }

    /// The instructions that move whole registers, or add a constant to one.
    fn add_move(&mut self, it: &Instruction) -> Option<()> {
        let [first, second, third, _] = it.operands;
        match it.opcode {
            Opcode::ADD | Opcode::SUB => {
                let amount = immediate(third)?.cast_signed();
                let plus = if it.opcode == Opcode::ADD { amount } else { -amount };
                self.effects.push(Effect::Copy { to: whole(first)?, from: whole(second)?, plus });
            }
            Opcode::ORR if second == Operand::Register(SizeCode::X, SP_OR_ZERO) => {
                self.effects.push(Effect::Copy { to: whole(first)?, from: whole(third)?, plus: 0 });
            }
            Opcode::STR | Opcode::STUR => self.add_transfer(&[whole(first)?], place(second)?, true),
            Opcode::LDR | Opcode::LDUR => self.add_transfer(&[whole(first)?], place(second)?, false),
            Opcode::STP => self.add_transfer(&[whole(first)?, whole(second)?], place(third)?, true),
            Opcode::LDP => self.add_transfer(&[whole(first)?, whole(second)?], place(third)?, false),
            _ => return None,
        }
        Some(())
    }

    fn add_transfer(&mut self, registers: &[Register], (base, first, step): (u16, i64, i64), is_store: bool) {
        let base = Register(base);
        self.effects.extend(registers.iter().zip([first, first + 8]).map(|(&register, offset)| match is_store {
            true => Effect::Store { base, offset, size: 8, from: Some(register) },
            false => Effect::Load { to: register, base, offset },
        }));
        // Both words are loaded before either register changes.
        if registers[0] == base {
            self.effects.reverse();
        }
        self.add_step(base, step);
    }

    fn add_step(&mut self, base: Register, plus: i64) {
        self.effects.extend((plus != 0).then_some(Effect::Copy { to: base, from: base, plus }));
    }

    /// Other stores are taken to miss the saved registers, as they do in any code that returns with them intact.
    fn add_other(&mut self, it: &Instruction) {
        use Opcode::*;
        let registers = it.operands.map(|operand| register(operand).map(Register));
        let is_in_memory = it.operands.iter().any(|&it| place(it).is_some() || matches!(it, Operand::RegRegOffset(..)));
        let (read, written) = match it.opcode {
            CCMP | CCMN => return,
            SUBS | ADDS | ANDS if registers[0].is_none() => return,
            SVC => (&[][..], &[Some(AArch64::X0)][..]),
            STR | STUR | STP | STRB | STURB | STRH | STURH | STLR | STLRB | STLRH | MSR => (&registers[..], &[][..]),
            LDR | LDUR | LDP | LDRB | LDURB | LDRH | LDURH | LDRSB | LDRSH | LDRSW | LDAR => (&[][..], &registers[..]),
            _ if is_in_memory => (&registers[..], &registers[..]),
            MOVK | BFM => (&registers[..], &registers[..1]),
            _ => (&registers[1..], &registers[..1]),
        };
        self.effects.extend(read.iter().flatten().copied().map(Effect::Read));
        self.effects.extend(written.iter().flatten().copied().map(Effect::Write));
        for operand in it.operands {
            match (operand, place(operand)) {
                (_, Some((base, _, step))) => self.add_step(Register(base), step),
                (Operand::RegPostIndexReg(base, _), _) => self.effects.push(Effect::Write(Register(base))),
                (Operand::RegisterPair(_, first), _) => {
                    let pair = [first, first + 1].into_iter().filter(|&it| it < SP_OR_ZERO).map(Register);
                    self.effects.extend(pair.flat_map(|it| [Effect::Read(it), Effect::Write(it)]));
                }
                _ => {}
            }
        }
    }
}

/// The register that an operand is all of, unshifted.
fn whole(operand: Operand) -> Option<Register> {
    use Operand::{RegShift, RegisterOrSP};
    use SizeCode::X;
    let is_whole = match operand {
        RegShift(style, 0, X, _) => style == yaxpeax_arm::armv8::a64::ShiftStyle::LSL,
        other => matches!(other, Operand::Register(X, _) | RegisterOrSP(X, _)),
    };
    register(operand).filter(|_| is_whole).map(Register)
}

#[test]
fn a_prologue_and_its_epilogue_are_read() {
    use {FRAME_POINTER as FP, STACK_POINTER as SP};
    // stp x29, x30, [sp, #-32]!; mov x29, sp; mov x19, x0; ldp x29, x30, [sp], #32
    let code = crate::arch::assemble(&[0xa9be_7bfd, 0x9100_03fd, 0xaa00_03f3, 0xa8c2_7bfd]);
    let mut decoder = EffectDecoder::new(&code, 0);
    let effects = [0, 4, 8, 12].map(|at| decoder.decode(at).unwrap().2.to_vec()).concat();
    let store = |offset, from| Effect::Store { base: SP, offset, size: 8, from: Some(from) };
    let (load, copy) =
        (|offset, to| Effect::Load { to, base: SP, offset }, |to, from, plus| Effect::Copy { to, from, plus });
    assert_eq!(effects[..3], [store(-32, FP), store(-24, RETURN_ADDRESS), copy(SP, SP, -32)]);
    assert_eq!(effects[3..5], [copy(FP, SP, 0), copy(AArch64::X19, AArch64::X0, 0)]);
    assert_eq!(effects[5..], [load(0, FP), load(8, RETURN_ADDRESS), copy(SP, SP, 32)]);
}
