//! A stopped thread's registers, by role.

#![expect(unsafe_code, reason = "nix lacks this CPU's own sets of registers")]

use std::ffi::c_int;
use std::iter;

use framehop::aarch64::PtrAuthMask;
use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::system_calls::SystemCall;
use crate::detector::arch::terms::ReadWord;
use crate::detector::trace::Address;

const NT_ARM_TLS: c_int = 0x401;

/// The bits of PSTATE that say that the thread runs 32-bit code, and by what kind of branch it has come.
const IS_32_BIT: u64 = 1 << 4;
const BRANCH_TYPE: u64 = 3 << 10;

/// The thread's control block lies between its thread pointer and its variables.
const CONTROL_BLOCK_SIZE: u64 = 16;

/// No more of a stack than this is searched for a call.
const SEARCH_LIMIT: usize = 4096;

/// Reads the start of one of a stopped thread's sets of registers.
pub(super) fn read_set<const N: usize>(thread: Pid, set: c_int) -> nix::Result<[u8; N]> {
    let mut bytes = [0; N];
    let mut place = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: N };
    // SAFETY: the kernel writes no more than the length that it is given.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw(), set as usize, &raw mut place) })?;
    Ok(bytes)
}

pub(super) fn write_set(thread: Pid, set: c_int, bytes: &[u8]) -> nix::Result<()> {
    let mut place = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel only reads the bytes.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, thread.as_raw(), set as usize, &raw mut place) })
        .map(drop)
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub(super) raw: user_regs_struct,
    pub(super) call: Option<SystemCall>,
}

impl Registers {
    pub fn of_thread(thread: Pid) -> Option<Self> {
        let raw = ptrace::getregs(thread).ok()?;
        Some(Self { raw, call: SystemCall::of_thread(thread, &raw) })
    }

    pub fn give_to(self, thread: Pid) {
        let _ = ptrace::setregs(thread, self.raw);
        SystemCall::give_to(self.call, thread);
    }

    pub fn from_words(mut words: impl Iterator<Item = u64>) -> Option<Self> {
        let regs = Vec::from_iter(words.by_ref().take(31)).try_into().ok()?;
        let raw = user_regs_struct { regs, sp: words.next()?, pc: words.next()?, pstate: words.next()? };
        Some(Self { raw, call: None })
    }

    pub fn pc(&self) -> Address {
        Address(self.raw.pc)
    }

    /// The thread has then come by no branch, so it needs no landing pad there.
    pub fn set_pc(&mut self, pc: Address) {
        (self.raw.pc, self.raw.pstate) = (pc.0, self.raw.pstate & !BRANCH_TYPE);
    }

    pub fn sp(&self) -> Address {
        Address(self.raw.sp)
    }

    pub fn thread_variables(&self, thread: Pid, size: u64) -> impl Iterator<Item = Address> + use<> {
        let start = Address(read_set(thread, NT_ARM_TLS).map_or(0, u64::from_le_bytes)).offset(CONTROL_BLOCK_SIZE);
        (0..size / 8).map(move |index| start.offset(8 * index))
    }

    pub fn arguments(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.raw.regs[index])
    }

    /// What takes the signature off a return address: the bits that an address can have. The first thread's stack is
    /// at the very top, in jitsan as in the program, but a core file may come from a kernel that allows more.
    pub(super) fn address_mask(&self) -> PtrAuthMask {
        // SAFETY: it only reads what the kernel has given the process.
        let on_first_stack = unsafe { libc::getauxval(libc::AT_RANDOM) };
        PtrAuthMask::from_max_known_address(on_first_stack | self.raw.sp)
    }

    pub fn return_address(&self, _: ReadWord<'_>) -> Option<Address> {
        Some(Address(self.address_mask().strip_ptr_auth(self.raw.regs[30])))
    }

    pub fn return_to(&mut self, address: Address) {
        self.set_pc(address);
    }

    /// The callee chooses where it saves its return address, so that is looked for in the frame records. If it has made
    /// none, it has been built without frame pointers, and any word of the frames since the entry counts.
    pub fn is_inside_call(&self, entry: &Self, returns_to: Address, word: ReadWord<'_>) -> bool {
        if self.sp() >= entry.sp() {
            return self.sp() == entry.sp() && self.return_address(word) == Some(returns_to);
        }
        let (frames, mask) = (self.sp()..entry.sp(), self.address_mask());
        let is_saved_at = |at: Address| word(at).is_some_and(|it| mask.strip_ptr_auth(it.0) == returns_to.0);
        let records = iter::successors(Some(Address(self.raw.regs[29])), |&record| word(record));
        match records.take(SEARCH_LIMIT).take_while(|record| frames.contains(record)).last() {
            Some(outermost) => is_saved_at(outermost.offset(8)),
            None => (frames.start.0..frames.end.0).step_by(8).take(SEARCH_LIMIT).map(Address).any(is_saved_at),
        }
    }

    pub fn is_native(&self) -> bool {
        self.raw.pstate & IS_32_BIT == 0
    }

    /// There is no red zone.
    pub fn scratch(&self, size: usize) -> Address {
        Address(self.raw.sp.wrapping_sub(size as u64) & !15)
    }
}
