//! Reads a function's instructions, and moves its first few elsewhere to make room for a jump.

use std::ops::Range;

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionBlock,
    Mnemonic, Register,
};

use crate::detector::arch::terms::{Destination, Detour, Flow};
use crate::detector::trace::Address;

const JUMP: u8 = 0xe9;
const JUMP_LENGTH: u64 = 5;

/// How far a jump can go, less a margin for the size of the file that it is in.
pub const JUMP_REACH: u64 = 3 << 29;

/// The most that a [`Detour`] can take for the instructions that it moves.
pub const MOVED_LIMIT: usize = 96;

fn decode(code: &[u8], start: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter()
}

fn destination(instruction: &Instruction) -> Option<Destination> {
    match instruction.flow_control() {
        FlowControl::Call | FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            Some(Destination::Direct(instruction.near_branch_target()))
        }
        FlowControl::IndirectCall | FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
            Some(Destination::Through(instruction.ip_rel_memory_address()))
        }
        _ => None,
    }
}

/// The destinations of the calls and jumps in `code`, which is at `start`, other than those taken from a register.
pub fn destinations(code: &[u8], start: u64) -> impl Iterator<Item = Destination> {
    decode(code, start).filter_map(|instruction| destination(&instruction))
}

/// The addresses that `code`, which is at `start`, may name as data.
pub fn data_addresses(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    decode(code, start).filter(|it| it.flow_control() == FlowControl::Next).filter_map(|instruction| match instruction
        .code()
    {
        _ if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
        Code::Mov_r32_imm32 => Some(instruction.immediate32().into()),
        _ => None,
    })
}

/// The flow of each instruction in `code`, which is at `start`, with the address of the next.
pub fn flows(code: &[u8], start: u64) -> impl Iterator<Item = (Flow, u64)> {
    decode(code, start).map(|instruction| (flow_of(&instruction), instruction.next_ip()))
}

pub(super) fn flow_of(instruction: &Instruction) -> Flow {
    match instruction.flow_control() {
        _ if instruction.mnemonic() == Mnemonic::Syscall => Flow::Next,
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call(destination(instruction)),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump(destination(instruction)),
        FlowControl::ConditionalBranch => Flow::Branch(instruction.near_branch_target()),
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
    }
}

/// Where the function at `start` goes, if all that it does is jump.
pub fn forwards_to(code: &[u8], start: u64) -> Option<Destination> {
    let first = decode(code, start).find(|instruction| instruction.code() != Code::Endbr64)?;
    destination(&first).filter(|_| first.mnemonic() == Mnemonic::Jmp)
}

/// Whether the function at `start` can do nothing but return: it calls nothing, and jumps only within itself.
pub fn is_leaf(code: &[u8], start: u64) -> bool {
    let is_inside = |to: u64| to.wrapping_sub(start) < code.len() as u64;
    decode(code, start).all(|instruction| match instruction.flow_control() {
        FlowControl::Next | FlowControl::Return => true,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            is_inside(instruction.near_branch_target())
        }
        _ => false,
    })
}

/// The second argument of each call in `code` that `is_wanted` picks, where the instructions before it set a constant.
pub fn second_arguments(code: &[u8], start: u64, is_wanted: impl Fn(Destination) -> bool) -> Vec<Option<u32>> {
    let (mut found, mut constant) = (Vec::new(), None);
    for instruction in decode(code, start) {
        if destination(&instruction).is_some_and(&is_wanted) {
            found.push(constant);
        }
        let is_call = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
        if is_call || instruction.op0_register().full_register() == Register::RSI {
            constant = (instruction.code() == Code::Mov_r32_imm32).then(|| instruction.immediate32());
        }
    }
    found
}

impl Detour {
    /// Sends the calls of `function` to `to`, and moves its first instructions to `moved_to`. `code` is its file's
    /// code from its start on. It returns `None` if the function has no room for a jump.
    pub fn new(function: &Range<Address>, code: &[u8], to: Address, moved_to: Address) -> Option<Self> {
        let mut instructions = decode(code, function.start.0).skip_while(|it| it.code() == Code::Endbr64).peekable();
        let at = instructions.peek()?.ip();
        let mut moved: Vec<_> = instructions.take_while(|it| it.ip() < at + JUMP_LENGTH).collect();
        let end = moved.last()?.next_ip();

        let is_usable = |it: &Instruction| match it.mnemonic() {
            // A very short function has only the padding after it to give.
            Mnemonic::Nop | Mnemonic::Int3 => true,
            _ => !it.is_invalid() && it.ip() < function.end.0,
        };
        let body = code.get(..(function.end.0 - function.start.0) as usize)?;
        let lands_inside = |to| matches!(to, Destination::Direct(to) if at < to && to < end);
        if end < at + JUMP_LENGTH
            || !moved.iter().all(is_usable)
            || destinations(body, function.start.0).any(lands_inside)
        {
            return None;
        }

        moved.push(Instruction::with_branch(Code::Jmp_rel32_64, end).ok()?);
        let block = InstructionBlock::new(&moved, moved_to.0);
        let moved = BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer;
        let distance = i32::try_from(to.0.wrapping_sub(at + JUMP_LENGTH).cast_signed()).ok()?;
        let jump = [&[JUMP][..], &distance.to_le_bytes()].concat();
        (moved.len() <= MOVED_LIMIT).then_some(Self { at: Address(at), jump, moved })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detour(size: u64, code: &[u8]) -> Option<Detour> {
        Detour::new(&(Address(0x5000)..Address(0x5000 + size)), code, Address(0x1000), Address(0x2000))
    }

    #[test]
    fn a_moved_branch_keeps_its_destination() {
        // endbr64; test rdi, rdi; jz 0x500a; nop; ret
        let detour = detour(11, &[0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x85, 0xff, 0x74, 0x01, 0x90, 0xc3]).unwrap();
        assert_eq!(detour.at, Address(0x5004));
        assert!(destinations(&detour.jump, 0x5004).eq([Destination::Direct(0x1000)]));
        assert!(destinations(&detour.moved, 0x2000).eq([0x500a, 0x5009].map(Destination::Direct)));
    }

    #[test]
    fn a_jump_never_covers_code_that_is_entered_some_other_way() {
        // ret, followed by padding or by another function
        assert!(detour(1, &[0xc3, 0xcc, 0xcc, 0xcc, 0xcc]).is_some());
        assert!(detour(1, &[0xc3, 0x55, 0x48, 0x89, 0xe5]).is_none());
        // push rbx; again: dec rdi; jnz again; pop rbx; ret
        assert!(detour(8, &[0x53, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5b, 0xc3]).is_none());
    }
}
