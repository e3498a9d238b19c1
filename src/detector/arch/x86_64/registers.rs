//! A stopped thread's registers, by role.

use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::detector::arch::terms::ReadWord;
use crate::detector::trace::Address;

/// The `cs` of a 64-bit process.
const USER_CODE_SEGMENT: u64 = 0x33;

/// A function may use this much below its stack pointer.
const RED_ZONE: u64 = 128;

/// The general registers. ptrace and core files give them in the same form.
#[derive(Clone, Copy)]
pub struct Registers(pub(super) user_regs_struct);

impl Registers {
    /// Those of a stopped thread, whether or not its memory can be read. `None` says that it has been killed.
    pub fn of_thread(thread: Pid) -> Option<Self> {
        ptrace::getregs(thread).ok().map(Self)
    }

    /// This fails only for a thread that has been killed. Waiting for the thread will say so, so the failure is dropped.
    pub fn give_to(self, thread: Pid) {
        let _ = ptrace::setregs(thread, self.0);
    }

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

    pub fn set_pc(&mut self, pc: Address) {
        self.0.rip = pc.0;
    }

    pub fn sp(&self) -> Address {
        Address(self.0.rsp)
    }

    /// The addresses of the words in the first `size` bytes of its thread-local variables, the executable's first.
    pub fn thread_variables(&self, _: Pid, size: u64) -> impl Iterator<Item = Address> + use<> {
        let end = Address(self.0.fs_base);
        (1..=size / 8).map(move |index| end.offset((8 * index).wrapping_neg()))
    }

    /// The integer arguments of the function that the thread has just entered.
    pub fn arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.rcx, self.0.r8, self.0.r9]
    }

    /// The return address of the function that the thread has just entered.
    pub fn return_address(&self, word: ReadWord<'_>) -> Option<Address> {
        word(self.sp())
    }

    /// Leaves the function that the thread has just entered, and goes on at `address`.
    pub fn return_to(&mut self, address: Address) {
        (self.0.rip, self.0.rsp) = (address.0, self.0.rsp.wrapping_add(8));
    }

    /// Whether the thread is still inside the call that it had just entered with the registers `entry`.
    pub fn is_inside_call(&self, entry: &Self, returns_to: Address, word: ReadWord<'_>) -> bool {
        self.sp() <= entry.sp() && word(entry.sp()) == Some(returns_to)
    }

    /// The result of the function or the system call that has just returned.
    pub fn result(&self) -> u64 {
        self.0.rax
    }

    pub fn set_result(&mut self, value: u64) {
        self.0.rax = value;
    }

    /// Whether the thread runs 64-bit code. Otherwise its system calls have other numbers.
    pub fn is_native(&self) -> bool {
        self.0.cs == USER_CODE_SEGMENT
    }

    /// Stack memory of this size that the thread has nothing in, and that lasts until it runs again.
    pub fn scratch(&self, size: usize) -> Address {
        Address(self.0.rsp.wrapping_sub(RED_ZONE + size as u64) & !15)
    }
}
