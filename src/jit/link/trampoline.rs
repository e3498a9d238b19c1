//! The x86-64 code between a call and a function that may not exist yet.

#![expect(unsafe_code, reason = "is written in assembly")]

use std::arch::{is_x86_feature_detected, naked_asm};
use std::sync::atomic::AtomicU64;

use crate::arch::BREAKPOINT;
use crate::jit::run::tls;

pub const STUB_SIZE: usize = 16;

/// The code of a stub that jumps through the [`Slot`] which lies `distance` bytes after it.
///
/// It leaves the slot's address in `r11`, which the ABI lets a linker's stubs use.
pub fn stub(distance: u32) -> [u8; STUB_SIZE] {
    const LEA_SIZE: u32 = 7;
    let [a, b, c, d] = (distance - LEA_SIZE).to_le_bytes();
    let load_slot_address = [0x4c, 0x8d, 0x1d, a, b, c, d]; // lea r11, [rip + distance - 7]
    let jump = [0x41, 0xff, 0x23]; // jmp [r11]
    let mut code = [BREAKPOINT; STUB_SIZE];
    code.iter_mut().zip(load_slot_address.into_iter().chain(jump)).for_each(|(to, byte)| *to = byte);
    code
}

pub type Resolver = Box<dyn Fn() -> u64 + Send + Sync>;

#[repr(C)]
pub struct Slot {
    pub target: AtomicU64,
    /// It is asked for the target while that is still the trampoline.
    pub resolver: Option<Box<Resolver>>,
}

/// The code that a slot first leads to. It asks the slot's resolver, and jumps there with every argument intact.
pub fn address() -> u64 {
    (if is_x86_feature_detected!("xsave") { with_xsave as *const () } else { with_fxsave as *const () }) as u64
}

extern "C-unwind" fn resolve(slot: &Slot) -> u64 {
    tls::undisturbed(slot.resolver.as_deref().expect("only a slot with a resolver leads here"))
}

/// The x87, SSE, AVX and AVX-512 registers, as `xsave` numbers them, and the most that they take with its header.
const COMPONENTS: u32 = 0b1110_0111;
const AREA_SIZE: usize = 2688;

macro_rules! trampoline {
    ($name:ident, $save:literal, $restore:literal) => {
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9; push r10",
                "sub rsp, {size}",
                "and rsp, -64",
                // `xrstor` faults on a header with stray bits, and `xsave` writes only a part of it.
                "lea rdi, [rsp + 512]; mov ecx, 8; xor eax, eax; rep stosq",
                "mov eax, {components}; xor edx, edx",
                concat!($save, " [rsp]"),
                "mov rdi, r11",
                "call {resolve}",
                "mov r11, rax",
                "mov eax, {components}; xor edx, edx",
                concat!($restore, " [rsp]"),
                "lea rsp, [rbp - 64]",
                "pop r10; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax",
                "pop rbp",
                ".cfi_def_cfa rsp, 8",
                ".cfi_restore rbp",
                "jmp r11",
                ".cfi_endproc",
                size = const AREA_SIZE,
                components = const COMPONENTS,
                resolve = sym resolve,
            )
        }
    };
}

trampoline!(with_xsave, "xsave64", "xrstor64");
trampoline!(with_fxsave, "fxsave64", "fxrstor64");
