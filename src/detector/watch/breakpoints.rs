//! Software breakpoints, and getting a thread past one without taking it out.

use std::collections::HashMap;
use std::ops::Range;

use libc::user_regs_struct;

use super::memory::Memory;
use crate::detector::trace::Address;

const INT3: u8 = 0xcc;
const RET: u8 = 0xc3;

/// What a breakpoint is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Hook,
    /// The dynamic linker is changing the set of libraries. `state` is its `r_debug.r_state`.
    Loader {
        state: Option<Address>,
    },
    /// The start of a function that returns LLVM's listener, and a place that one returns to.
    Factory,
    FactoryReturn,
    /// `notifyObjectLoaded` and `notifyFreeingObject`.
    Load,
    Free,
    /// The C library's `munmap`.
    Unmap,
}

#[derive(Clone, Copy)]
struct Breakpoint {
    /// `None` once it is retired. It is remembered, since a thread may have hit it already.
    role: Option<Role>,
    /// The start of the instruction that it replaces.
    code: [u8; 4],
    /// A later `ret` in the same file. Sending a thread there needs no access to its stack, and keeps a shadow stack
    /// in step.
    other_return: Option<Address>,
}

#[derive(Clone, Default)]
pub struct Breakpoints(HashMap<Address, Breakpoint>);

/// A thread has run into one of our breakpoints.
pub enum Hit {
    Live(Role),
    Retired,
}

impl Breakpoints {
    /// Plants a breakpoint where memory holds `expected`, the file's code. Otherwise the file is not what was loaded.
    pub fn plant(&mut self, memory: &Memory, at: Address, role: Role, expected: &[u8]) -> bool {
        if self.0.get(&at).is_some_and(|planted| planted.role.is_some()) {
            return true;
        }
        let mut code = [0; 4];
        let length = expected.len().min(code.len());
        let intact = length > 0 && memory.read(at, &mut code[..length]) && code[..length] == expected[..length];
        let planted = intact && code[0] != INT3 && memory.write(at, &[INT3]);
        if planted {
            let other_return = memchr::memchr(RET, &expected[1..]).map(|distance| at.offset(1 + distance as u64));
            self.0.insert(at, Breakpoint { role: Some(role), code, other_return });
        }
        planted
    }

    pub fn retire(&mut self, memory: &Memory, which: impl Fn(Address, Role) -> bool) {
        for (&at, breakpoint) in &mut self.0 {
            if breakpoint.role.take_if(|role| which(at, *role)).is_some() {
                memory.write(at, &breakpoint.code[..1]);
            }
        }
    }

    /// Drops the breakpoints in memory that has been unmapped.
    pub fn forget(&mut self, span: &Range<Address>) {
        self.0.retain(|at, _| !span.contains(at));
    }

    /// Makes a forked child's memory agree with this table, which may have changed since the memory was copied.
    pub fn synchronise(&self, memory: &Memory) {
        for (&at, breakpoint) in &self.0 {
            let (from, to) = (breakpoint.code[0], INT3);
            let (from, to) = if breakpoint.role.is_some() { (from, to) } else { (to, from) };
            if memory.byte(at) == Some(from) {
                memory.write(at, &[to]);
            }
        }
    }

    pub fn hit(&self, memory: &Memory, at: Address) -> Option<Hit> {
        match self.0.get(&at)?.role {
            Some(role) => Some(Hit::Live(role)),
            None => (memory.byte(at) != Some(INT3)).then_some(Hit::Retired),
        }
    }

    /// Does what the replaced instruction would have, for a thread whose `rip` is at the breakpoint.
    ///
    /// It knows the ways that hooks and prologues begin. For any other it returns false, and the thread must step.
    pub fn emulate(&self, memory: &Memory, registers: &mut user_regs_struct) -> bool {
        let Some(Breakpoint { role: Some(_), code, other_return }) = self.0.get(&Address(registers.rip)) else {
            return true;
        };
        match *code {
            // ret, rep ret
            [RET, ..] | [0xf3, RET, ..] => match other_return.filter(|other| !self.0.contains_key(other)) {
                Some(other) => registers.rip = other.0,
                None => return false,
            },
            // nop, endbr64
            [0x90, ..] => registers.rip += 1,
            [0xf3, 0x0f, 0x1e, 0xfa] => registers.rip += 4,
            [opcode @ 0x50..=0x57, ..] => return push(memory, registers, opcode - 0x50, 1),
            [0x41, opcode @ 0x50..=0x57, ..] => return push(memory, registers, opcode - 0x50 + 8, 2),
            _ => return false,
        }
        true
    }

    /// Takes a breakpoint out so that a thread can step over it, or puts it back. Says whether that worked.
    pub fn set_lifted(&self, memory: &Memory, at: Address, lifted: bool) -> bool {
        if let Some(Breakpoint { role: Some(_), code, .. }) = self.0.get(&at) {
            return memory.write(at, &[if lifted { code[0] } else { INT3 }]);
        }
        true
    }
}

fn push(memory: &Memory, r: &mut user_regs_struct, register: u8, length: u64) -> bool {
    let values =
        [r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
    let top = r.rsp.wrapping_sub(8);
    // This fails where the stack has yet to grow, which only the thread itself can make it do.
    let pushed = memory.write(Address(top), &values[usize::from(register)].to_le_bytes());
    if pushed {
        (r.rsp, r.rip) = (top, r.rip + length);
    }
    pushed
}
