//! The breakpoint instruction, and the instructions that can be done for a thread in place of a step.

use std::ffi::c_int;

use super::registers::Registers;
use crate::detector::trace::Address;

pub const BREAKPOINT: &[u8] = &[crate::arch::BREAKPOINT];

/// The `si_code` of the SIGTRAP that it raises.
pub const BREAKPOINT_SIGNAL_CODE: c_int = libc::SI_KERNEL;

const RET: u8 = 0xc3;

/// The instruction that a breakpoint replaces.
#[derive(Clone, Copy)]
pub struct Displaced {
    /// Its first bytes, of which `length` are known.
    code: [u8; 5],
    length: usize,
    /// A later `ret` in the same file. Sending a thread there needs no access to its stack, and keeps a shadow stack
    /// in step.
    other_return: Option<Address>,
}

impl Displaced {
    /// `following` is a file's code from `at` on. There is nothing to replace if it is empty or is a breakpoint.
    pub fn new(at: Address, following: &[u8]) -> Option<Self> {
        let rest = following.get(1..).filter(|_| !following.starts_with(BREAKPOINT))?;
        let (mut code, length) = ([0; 5], following.len().min(5));
        code[..length].copy_from_slice(&following[..length]);
        let other_return = memchr::memchr(RET, rest).map(|distance| at.offset(1 + distance as u64));
        Some(Self { code, length, other_return })
    }

    /// The bytes that memory must hold for this to be the instruction there.
    pub fn expected(&self) -> &[u8] {
        &self.code[..self.length]
    }

    /// The bytes that the breakpoint overwrites.
    pub fn overwritten(&self) -> &[u8] {
        &self.code[..BREAKPOINT.len()]
    }

    /// Does what the instruction would have done, for a thread whose PC is at it.
    ///
    /// It knows how hooks, prologues and system calls begin. For any other it returns false, and the thread must step.
    pub fn emulate(
        &self,
        registers: &mut Registers,
        has_breakpoint: impl Fn(Address) -> bool,
        write: impl Fn(Address, &[u8]) -> bool,
    ) -> bool {
        match self.code {
            // ret, rep ret
            [RET, ..] | [0xf3, RET, ..] => match self.other_return.filter(|&other| !has_breakpoint(other)) {
                Some(other) => registers.0.rip = other.0,
                None => return false,
            },
            // nop, endbr64
            [0x90, ..] => registers.0.rip += 1,
            [0xf3, 0x0f, 0x1e, 0xfa, _] => registers.0.rip += 4,
            // mov eax, NUMBER
            [0xb8, number @ ..] => {
                (registers.0.rax, registers.0.rip) = (u32::from_le_bytes(number).into(), registers.0.rip + 5);
            }
            [opcode @ 0x50..=0x57, ..] => return push(registers, opcode - 0x50, 1, write),
            [0x41, opcode @ 0x50..=0x57, ..] => return push(registers, opcode - 0x50 + 8, 2, write),
            _ => return false,
        }
        true
    }
}

fn push(Registers(r): &mut Registers, register: u8, length: u64, write: impl Fn(Address, &[u8]) -> bool) -> bool {
    let values =
        [r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
    let top = r.rsp.wrapping_sub(8);
    // This fails where the stack has yet to grow, which only the thread itself can make it do.
    let pushed = write(Address(top), &values[usize::from(register)].to_le_bytes());
    if pushed {
        (r.rsp, r.rip) = (top, r.rip + length);
    }
    pushed
}

impl Registers {
    /// Puts the PC of a thread that has just run a breakpoint back at that breakpoint.
    pub fn rewind_to_breakpoint(&mut self) {
        self.0.rip = self.0.rip.wrapping_sub(BREAKPOINT.len() as u64);
    }

    /// Takes the return that a thread is about to, if `code` at its PC is one. `top` is the word on top of its stack.
    ///
    /// A thread that was sent to another function's `ret` cannot be unwound from there.
    pub fn finish_return(&mut self, code: u8, top: Address) {
        if code == RET {
            (self.0.rip, self.0.rsp) = (top.0, self.0.rsp.wrapping_add(8));
        }
    }
}
