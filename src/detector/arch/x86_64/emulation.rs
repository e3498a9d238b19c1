//! Does for a thread the instructions that functions begin with, so that their breakpoints need never be lifted.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use libc::user_regs_struct;

use super::registers::Registers;
use crate::detector::arch::terms::Access;
use crate::detector::trace::Address;

/// The bits of the flags register that arithmetic sets.
const CARRY: u64 = 1;
const PARITY: u64 = 1 << 2;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;

#[derive(Clone, Copy)]
pub(in crate::detector::arch) struct Emulated(Instruction);

impl Emulated {
    /// The instruction at the start of `code`, if it is one that can be done.
    pub fn new(at: Address, code: &[u8]) -> Option<Self> {
        let it = Decoder::with_ip(64, code, at.0, DecoderOptions::NONE).decode();
        let is_whole = |register: Register| register.is_gpr64() || register.is_gpr32();
        let is_plain = |operand| match it.op_kind(operand) {
            OpKind::Register => is_whole(it.op_register(operand)),
            OpKind::Memory => {
                let parts = [it.memory_base(), it.memory_index()];
                it.segment_prefix() == Register::None
                    && parts.iter().all(|&part| matches!(part, Register::None | Register::RIP) || part.is_gpr64())
            }
            _ => true,
        };
        let is_known = match it.mnemonic() {
            Mnemonic::Nop | Mnemonic::Endbr64 => return Some(Self(it)),
            Mnemonic::Cmp | Mnemonic::Test => true,
            Mnemonic::Jmp => it.is_jmp_short_or_near() || it.is_jmp_near_indirect(),
            Mnemonic::Push | Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Sub | Mnemonic::Xor => {
                it.op0_kind() == OpKind::Register
            }
            _ => false,
        };
        (is_known && (0..it.op_count()).all(is_plain)).then_some(Self(it))
    }

    /// It fails, and changes nothing, where the instruction would fault or the stack has yet to grow.
    pub fn run(&self, Registers(r): &mut Registers, memory: &Access<'_>) -> Option<()> {
        let (it, mut next) = (&self.0, self.0.next_ip());
        let operand = |r: &mut _, index| self.operand(r, index, memory);
        let bits = 8 * if it.op0_kind() == OpKind::Memory { it.memory_size().size() } else { it.op0_register().size() };
        let cut = |value: u64| value & u64::MAX.unbounded_shr(64 - bits as u32);
        match it.mnemonic() {
            Mnemonic::Nop | Mnemonic::Endbr64 => {}
            Mnemonic::Jmp => next = operand(r, 0)?,
            Mnemonic::Push => {
                let top = r.rsp.wrapping_sub(8);
                (memory.write)(Address(top), &operand(r, 0)?.to_le_bytes()).then(|| r.rsp = top)?;
            }
            Mnemonic::Mov => *slot(r, it.op0_register()) = cut(operand(r, 1)?),
            Mnemonic::Lea => *slot(r, it.op0_register()) = cut(self.address(r, 1)?),
            mnemonic => {
                let (first, second, sign) = (cut(operand(r, 0)?), cut(operand(r, 1)?), 1 << (bits - 1));
                let subtracts = matches!(mnemonic, Mnemonic::Cmp | Mnemonic::Sub);
                let result = match mnemonic {
                    Mnemonic::Test => first & second,
                    Mnemonic::Xor => first ^ second,
                    _ => cut(first.wrapping_sub(second)),
                };
                for (flag, is_set) in [
                    (CARRY, subtracts && first < second),
                    (PARITY, (result as u8).count_ones().is_multiple_of(2)),
                    (ZERO, result == 0),
                    (SIGN, result & sign != 0),
                    (OVERFLOW, subtracts && (first ^ second) & (first ^ result) & sign != 0),
                ] {
                    r.eflags = if is_set { r.eflags | flag } else { r.eflags & !flag };
                }
                if matches!(mnemonic, Mnemonic::Sub | Mnemonic::Xor) {
                    *slot(r, it.op0_register()) = result;
                }
            }
        }
        r.rip = next;
        Some(())
    }

    fn address(&self, r: &mut user_regs_struct, index: u32) -> Option<u64> {
        // The segments that remain all start at 0.
        self.0.virtual_address(index, 0, |part, _, _| Some(if part.is_gpr64() { *slot(r, part) } else { 0 }))
    }

    fn operand(&self, r: &mut user_regs_struct, index: u32, memory: &Access<'_>) -> Option<u64> {
        match self.0.op_kind(index) {
            OpKind::Register => Some(*slot(r, self.0.op_register(index))),
            OpKind::NearBranch64 => Some(self.0.near_branch_target()),
            OpKind::Memory => {
                let (at, mut bytes) = (Address(self.address(r, index)?), [0; 8]);
                (memory.read)(at, bytes.get_mut(..self.0.memory_size().size())?).then(|| u64::from_le_bytes(bytes))
            }
            _ => self.0.try_immediate(index).ok(),
        }
    }
}

fn slot(r: &mut user_regs_struct, register: Register) -> &mut u64 {
    let user_regs_struct { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, .. } = r;
    let all = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
    all.into_iter().nth(register.number()).expect("there are sixteen general registers")
}

#[cfg(test)]
#[expect(unsafe_code, reason = "the CPU itself is the reference")]
mod tests {
    use super::*;

    /// Runs an instruction on `rax` and `rcx`, and compares `rax` and the flags with those of its emulation.
    macro_rules! compare {
        ($text:literal, $code:expr, $first:expr, $second:expr) => {{
            let (mut rax, flags): (u64, u64);
            rax = $first;
            // SAFETY: the instruction touches only these registers, and all zeros is a valid set of registers.
            let mut registers = unsafe {
                std::arch::asm!($text, "pushfq", "pop {}", out(reg) flags, inout("rax") rax, in("rcx") $second);
                Registers(user_regs_struct { rax: $first, rcx: $second, ..std::mem::zeroed() })
            };
            let memory = Access { read: &|_, _| false, write: &|_, _| false };
            Emulated::new(Address::NULL, &$code).unwrap().run(&mut registers, &memory).unwrap();
            let expected = (rax, flags & (CARRY | PARITY | ZERO | SIGN | OVERFLOW), $code.len() as u64);
            assert_eq!((registers.0.rax, registers.0.eflags, registers.0.rip), expected, $text);
        }};
    }

    #[test]
    fn arithmetic_agrees_with_the_cpu() {
        let values = [0, 1, 8, 0x7fff_ffff, 0x8000_0000, 0xffff_ffff, 1 << 32, 1 << 63, u64::MAX];
        for (first, second) in values.into_iter().flat_map(|first| values.map(|second| (first, second))) {
            compare!("sub rax, 8", [0x48, 0x83, 0xe8, 8], first, second);
            compare!("sub eax, ecx", [0x29, 0xc8], first, second);
            compare!("cmp rax, -1", [0x48, 0x83, 0xf8, 0xff], first, second);
            compare!("cmp eax, ecx", [0x39, 0xc8], first, second);
            compare!("test rax, rcx", [0x48, 0x85, 0xc8], first, second);
            compare!("xor eax, ecx", [0x31, 0xc8], first, second);
        }
    }
}
