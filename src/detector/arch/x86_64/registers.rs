//! A stopped thread's registers, by role.

use std::ffi::c_long;
use std::mem::offset_of;

use framehop::x86_64::UnwindRegsX86_64;
use libc::user_regs_struct;

use crate::detector::trace::Address;

/// The instruction that makes a system call.
pub const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];

/// The `cs` of a 64-bit process.
const USER_CODE_SEGMENT: u64 = 0x33;

/// A function may use this much below its stack pointer.
const RED_ZONE: u64 = 128;

/// The code that a signal's handler returns to: `mov rax, SYS_rt_sigreturn; syscall`.
pub const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The PC and the registers of the code that a signal has interrupted. `returning` are those at [`SIGNAL_RETURN`].
pub fn interrupted(
    returning: &UnwindRegsX86_64,
    mut word: impl FnMut(u64) -> Option<u64>,
) -> Option<(u64, UnwindRegsX86_64)> {
    let saved = returning.sp().wrapping_add(offset_of!(libc::ucontext_t, uc_mcontext) as u64);
    let [pc, sp, bp] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|it| word(saved.wrapping_add(8 * it as u64)));
    Some((pc?, UnwindRegsX86_64::new(pc?, sp?, bp?)))
}

/// A frame's stack pointer and frame pointer.
pub fn pointers_of(registers: &UnwindRegsX86_64) -> (u64, u64) {
    (registers.sp(), registers.bp())
}

pub fn with_pointers(pc: u64, stack: u64, frame: u64) -> UnwindRegsX86_64 {
    UnwindRegsX86_64::new(pc, stack, frame)
}

/// The general registers. ptrace and core files give them in the same form.
#[derive(Clone, Copy)]
pub struct Registers(pub(super) user_regs_struct);

impl From<user_regs_struct> for Registers {
    fn from(raw: user_regs_struct) -> Self {
        Self(raw)
    }
}

impl From<Registers> for user_regs_struct {
    fn from(registers: Registers) -> Self {
        registers.0
    }
}

impl Registers {
    /// Reads them as a core file has them.
    pub fn from_words(mut words: impl Iterator<Item = u64>) -> Option<Self> {
        macro_rules! in_order {
            ($($name:ident)*) => { user_regs_struct { $($name: words.next()?),* } };
        }
        Some(Self(in_order!(
            r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss fs_base gs_base ds
            es fs gs
        )))
    }

    pub fn pc(&self) -> Address {
        Address(self.0.rip)
    }

    pub fn sp(&self) -> Address {
        Address(self.0.rsp)
    }

    /// The addresses of the words in the first `size` bytes of its thread-local variables, the executable's first.
    pub fn thread_variables(&self, size: u64) -> impl Iterator<Item = Address> + use<> {
        let end = Address(self.0.fs_base);
        (1..=size / 8).map(move |index| end.offset((8 * index).wrapping_neg()))
    }

    /// The integer arguments of the function that the thread has just entered.
    pub fn arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.rcx, self.0.r8, self.0.r9]
    }

    /// Where the function that the thread has just entered has its return address.
    pub fn return_slot(&self) -> Address {
        self.sp()
    }

    /// Whether the thread has just returned from the call whose return address was in `slot`.
    pub fn has_returned_through(&self, slot: Address) -> bool {
        slot.offset(8) == self.sp()
    }

    /// The result of the function or the system call that has just returned.
    pub fn result(&self) -> u64 {
        self.0.rax
    }

    pub fn set_result(&mut self, value: u64) {
        self.0.rax = value;
    }

    /// The number of the system call that the thread is in, or `None` if it was stopped in its own code.
    pub fn system_call(&self) -> Option<c_long> {
        Some(self.0.orig_rax.cast_signed()).filter(|&number| number >= 0)
    }

    pub fn system_call_arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    pub fn set_system_call_arguments(&mut self, arguments: [u64; 6]) {
        let r = &mut self.0;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9] = arguments;
    }

    /// Whether the thread runs 64-bit code. Otherwise its system calls have other numbers.
    pub fn is_native(&self) -> bool {
        self.0.cs == USER_CODE_SEGMENT
    }

    /// The instruction that has made the system call that the thread is in.
    pub fn system_call_instruction(&self) -> Address {
        Address(self.0.rip.wrapping_sub(SYSTEM_CALL.len() as u64))
    }

    /// Stack memory of this size that the thread has nothing in, and that lasts until it runs again.
    pub fn scratch(&self, size: usize) -> Address {
        Address(self.0.rsp.wrapping_sub(RED_ZONE + size as u64) & !15)
    }

    /// The registers with which the thread makes a system call, by the [`SYSTEM_CALL`] at `instruction`.
    pub fn for_system_call(mut self, instruction: Address, number: c_long, arguments: [u64; 6]) -> Self {
        (self.0.rip, self.0.rax) = (instruction.0, number.cast_unsigned());
        self.set_system_call_arguments(arguments);
        self
    }

    pub fn for_unwinding(&self) -> UnwindRegsX86_64 {
        UnwindRegsX86_64::new(self.0.rip, self.0.rsp, self.0.rbp)
    }
}
