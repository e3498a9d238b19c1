//! What each instruction does to the registers and the stack, as far as frame rules are concerned.

use addr2line::gimli::{Register as DwarfRegister, X86_64};
use iced_x86::{
    Code, Decoder, DecoderOptions, FastFormatter, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::instructions::flow_of;
use crate::detector::arch::terms::{Effect, Flow, Prologue};

pub const STACK_POINTER: DwarfRegister = X86_64::RSP;
pub const FRAME_POINTER: DwarfRegister = X86_64::RBP;
pub const RETURN_ADDRESS: DwarfRegister = X86_64::RA;
pub const CALLEE_SAVED: [DwarfRegister; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// The general registers and the return address have the DWARF numbers below this.
pub const REGISTER_COUNT: usize = 17;

/// How far the canonical frame address is above the stack pointer at a function's entry. The return address is between.
pub const ENTRY_FRAME_SIZE: i64 = 8;

pub const LONGEST_INSTRUCTION: u64 = 15;

pub fn register_name(register: DwarfRegister) -> String {
    X86_64::register_name(register).unwrap_or("?").to_owned()
}

impl Prologue {
    pub fn of(code: &[u8]) -> Self {
        const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
        match code.strip_prefix(ENDBR64).unwrap_or(code) {
            // `push rbp`, and then either encoding of `mov rbp, rsp`.
            [0x55, 0x48, 0x89, 0xe5, ..] | [0x55, 0x48, 0x8b, 0xec, ..] => Self::SetsFramePointer,
            [0x55, ..] => Self::PushesFramePointer,
            _ => Self::None,
        }
    }
}

pub struct EffectDecoder<'a> {
    decoder: Decoder<'a>,
    code: &'a [u8],
    start: u64,
    factory: InstructionInfoFactory,
    effects: Vec<Effect>,
}

impl<'a> EffectDecoder<'a> {
    pub fn new(code: &'a [u8], start: u64) -> Self {
        let decoder = Decoder::new(64, code, DecoderOptions::NONE);
        Self { decoder, code, start, factory: InstructionInfoFactory::new(), effects: Vec::new() }
    }

    fn instruction(&mut self, at: u64) -> Option<Instruction> {
        let position = usize::try_from(at.checked_sub(self.start)?).ok()?;
        // Two zeros are an instruction, but none that a compiler emits.
        if self.code.get(position..)?.starts_with(&[0, 0]) {
            return None;
        }
        self.decoder.set_position(position).ok()?;
        self.decoder.set_ip(at);
        Some(self.decoder.decode()).filter(|instruction| !instruction.is_invalid())
    }

    /// The instruction at `at` in Intel's syntax.
    pub fn text(&mut self, at: u64) -> String {
        let (mut formatter, mut text) = (FastFormatter::new(), String::new());
        formatter.options_mut().set_use_hex_prefix(true);
        formatter.options_mut().set_uppercase_hex(false);
        if let Some(instruction) = self.instruction(at) {
            formatter.format(&instruction, &mut text);
        }
        text
    }

    /// The flow of the instruction at `at`, the address of the next, and its effects. Those of a call are left out.
    pub fn decode(&mut self, at: u64) -> Option<(Flow, u64, &[Effect])> {
        let instruction = self.instruction(at)?;
        self.effects.clear();
        let flow = match flow_of(&instruction) {
            // This is a way to read the instruction pointer.
            Flow::Call(_)
                if instruction.is_call_near() && instruction.near_branch_target() == instruction.next_ip() =>
            {
                self.effects.extend(push(None));
                Flow::Next
            }
            flow @ (Flow::Next | Flow::Branch(_)) => {
                if self.add_move(&instruction).is_none() {
                    self.add_other(&instruction);
                }
                flow
            }
            flow => flow,
        };
        Some((flow, instruction.next_ip(), &self.effects))
    }

    /// The instructions that move whole registers, or add a constant to one.
    fn add_move(&mut self, it: &Instruction) -> Option<()> {
        let register = |operand| Some(it.op_register(operand)).filter(|it| it.is_gpr64()).and_then(dwarf);
        let place = || {
            let is_plain = it.memory_index() == Register::None && it.segment_prefix() == Register::None;
            let base = dwarf(Some(it.memory_base()).filter(|base| is_plain && base.is_gpr64())?)?;
            Some((base, it.memory_displacement64().cast_signed()))
        };
        let pop = |to| [Effect::Load { to, base: STACK_POINTER, offset: 0 }, move_stack(8)];
        match (it.mnemonic(), it.op0_kind(), it.op1_kind()) {
            (Mnemonic::Push | Mnemonic::Pushfq, ..) if it.stack_pointer_increment() == -8 => {
                self.effects.extend(push((it.op_count() > 0).then(|| register(0)).flatten()));
            }
            (Mnemonic::Pop, OpKind::Register, _) => {
                self.effects.extend(pop(register(0).filter(|&to| to != STACK_POINTER)?))
            }
            (Mnemonic::Popfq, ..) => self.effects.push(move_stack(8)),
            (Mnemonic::Leave, ..) if it.code() == Code::Leaveq => {
                self.effects.push(Effect::Copy { to: STACK_POINTER, from: FRAME_POINTER, plus: 0 });
                self.effects.extend(pop(FRAME_POINTER));
            }
            (Mnemonic::Mov, OpKind::Register, OpKind::Register) => {
                self.effects.push(Effect::Copy { to: register(0)?, from: register(1)?, plus: 0 });
            }
            (Mnemonic::Mov, OpKind::Register, OpKind::Memory) => {
                let (to, (base, offset)) = (register(0)?, place()?);
                self.effects.push(Effect::Load { to, base, offset });
            }
            (Mnemonic::Mov, OpKind::Memory, OpKind::Register) => {
                let (from, (base, offset)) = (register(1)?, place()?);
                self.effects.push(Effect::Store { base, offset, size: 8, from: Some(from) });
            }
            (Mnemonic::Lea, ..) => {
                let (to, (from, plus)) = (register(0)?, place()?);
                self.effects.push(Effect::Copy { to, from, plus });
            }
            (mnemonic @ (Mnemonic::Add | Mnemonic::Sub), OpKind::Register, _) => {
                let (to, amount) = (register(0)?, it.try_immediate(1).ok()?.cast_signed());
                self.effects.push(Effect::Copy {
                    to,
                    from: to,
                    plus: if mnemonic == Mnemonic::Add { amount } else { -amount },
                });
            }
            _ => return None,
        }
        Some(())
    }

    fn add_other(&mut self, it: &Instruction) {
        let info = self.factory.info(it);
        let writes = |access| {
            matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
        };
        let passes_on =
            !matches!(it.mnemonic(), Mnemonic::Cmp | Mnemonic::Test) && it.flow_control() == FlowControl::Next;
        for operand in (0..it.op_count()).filter(|_| passes_on) {
            let read = match (it.op_kind(operand), info.op_access(operand)) {
                (
                    OpKind::Register,
                    OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite,
                ) => it.op_register(operand),
                (OpKind::Memory, OpAccess::NoMemAccess) if it.mnemonic() == Mnemonic::Lea => it.memory_base(),
                _ => Register::None,
            };
            self.effects.extend(dwarf(read).map(Effect::Read));
        }
        for memory in
            info.used_memory().iter().filter(|memory| writes(memory.access()) && memory.index() == Register::None)
        {
            let (offset, size) = (memory.displacement().cast_signed(), memory.memory_size().size() as i64);
            self.effects.extend(dwarf(memory.base()).map(|base| Effect::Store { base, offset, size, from: None }));
        }
        let written = info.used_registers().iter().filter(|used| writes(used.access()));
        self.effects.extend(written.filter_map(|used| dwarf(used.register())).map(Effect::Write));
    }
}

fn move_stack(plus: i64) -> Effect {
    Effect::Copy { to: STACK_POINTER, from: STACK_POINTER, plus }
}

fn push(from: Option<DwarfRegister>) -> [Effect; 2] {
    [Effect::Store { base: STACK_POINTER, offset: -8, size: 8, from }, move_stack(-8)]
}

/// The number of the general register that this is a part of.
fn dwarf(register: Register) -> Option<DwarfRegister> {
    const FIRST_EIGHT: [u16; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let number = Some(register).filter(|register| register.is_gpr())?.full_register().number();
    Some(DwarfRegister(FIRST_EIGHT.get(number).copied().unwrap_or(number as u16)))
}
