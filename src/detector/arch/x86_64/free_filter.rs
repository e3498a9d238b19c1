//! The code of a free filter.

#![expect(unsafe_code, reason = "assembles code that is copied into the program, and never runs in this process")]

use super::registers::Registers;
use crate::arch::SMALLEST_PAGE;
use crate::detector::arch::filter_layout::{
    CODE_SIZE, HASH_FACTOR, HUGE_BLOCK_BITS, LARGE_REGIONS, MARKS, SMALL_REGIONS, Template,
};

/// What the filter pushes: every integer register that a call may change.
const FRAME_SIZE: u64 = 9 * 8;

std::arch::global_asm!(
    r#"
    .macro jitsan_restore
        .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx
            pop \register
        .endr
    .endm

    .macro jitsan_skip_region array, bits
        mov rsi, rdx
        shr rsi, \bits
        and esi, {marks} - 1
        cmp byte ptr [r8 + rsi + \array], 0
        jne 5f
        or rdx, (1 << \bits) - 1
        jmp 4f
    5:
    .endm

    .pushsection .rodata.jitsan_free_filter, "a"
    .balign 16
    .globl jitsan_free_filter
    .hidden jitsan_free_filter
    jitsan_free_filter:
    .Lfilter_table:         .quad 0
    .Lfilter_measure:       .quad 0
    .Lfilter_size_of:       .quad 0
    .Lfilter_is_owned:      .quad 0
    .Lfilter_exempt:        .quad 0
    .Lfilter_exempt_size:   .quad 0
    .Lfilter_page_mask:     .quad 0

    .Lfilter_if_owned:
        push rdi
        call [rip + .Lfilter_is_owned]
        pop rdi
        test eax, eax
        jz .Lfilter_start_only
        jmp [rip + .Lfilter_size_of]
    .Lfilter_start_only:
        xor eax, eax
        ret
    .Lfilter_second_argument:
        mov rax, rsi
        ret
    .Lfilter_whole_pages:
        lea rax, [rsi - 1]
        or rax, [rip + .Lfilter_page_mask]
        inc rax
        ret

    .Lfilter_follow:
        jitsan_restore
        mov rax, [rsp]
        call .Lfilter_original
        lea rsp, [rsp + 8]
    .Lfilter_returned:
        int3
        ret

    .Lfilter_entry:
        test rdi, rdi
        jz .Lfilter_original
        push rax
        mov rax, [rip + .Lfilter_table]
        cmp byte ptr [rax], 0
        je .Lfilter_idle
        mov rax, [rsp + 8]
        sub rax, [rip + .Lfilter_exempt]
        cmp rax, [rip + .Lfilter_exempt_size]
        jb .Lfilter_idle
        .irp register, rcx, rdx, rsi, rdi, r8, r9, r10, r11
            push \register
        .endr
        call [rip + .Lfilter_measure]
    .Lfilter_measured:
        // rdi is the block, rax its size and at least 1, r8 the header, r11 the slots, and cl the hash's shift.
        mov rdi, [rsp + 32]
        cmp rax, 1
        adc rax, 0
        mov r8, [rip + .Lfilter_table]
        mov r11, [r8]
        mov ecx, r11d
        and r11, -64
        jz .Lfilter_miss
        mov rdx, rax
        shr rdx, {huge_block_bits}
        jnz 6f

        // rdx goes through the block's pages up to r10, and rsi through each page's slots.
        lea r10, [rdi + rax - 1]
        shr r10, {page_bits}
        mov rdx, rdi
        shr rdx, {page_bits}
    2:  jitsan_skip_region {large_array}, {large_bits}
        jitsan_skip_region {small_array}, {small_bits}
        imul esi, edx, {hash_factor}
        shr esi, cl
    3:  mov r9, [r11 + 8 * rsi]
        test r9, r9
        jz 4f
        inc esi
        sub r9, rdi
        cmp r9, rax
        jae 3b
        jmp 6f
    4:  inc rdx
        cmp rdx, r10
        jbe 2b
        jmp .Lfilter_miss

    6:  mov rsi, [rsp + 40]
    .Lfilter_hit:
        int3
    .Lfilter_miss:
        jitsan_restore
    .Lfilter_idle:
        pop rax
    .Lfilter_original:

    .org jitsan_free_filter + {code_size}
    .irp label, start_only, second_argument, whole_pages, if_owned, follow, returned, entry, measured, hit, original
        .quad .Lfilter_\label - jitsan_free_filter
    .endr
    .popsection
    "#,
    page_bits = const SMALLEST_PAGE.ilog2(),
    hash_factor = const HASH_FACTOR,
    huge_block_bits = const HUGE_BLOCK_BITS,
    marks = const MARKS,
    large_array = const LARGE_REGIONS.0,
    large_bits = const LARGE_REGIONS.1,
    small_array = const SMALL_REGIONS.0,
    small_bits = const SMALL_REGIONS.1,
    code_size = const CODE_SIZE,
);

// SAFETY: the assembly above defines it as read-only data, aligned, and with the fields of `Template` in their order.
unsafe extern "C" {
    #[link_name = "jitsan_free_filter"]
    pub safe static TEMPLATE: Template;
}

impl Registers {
    /// Takes the filter's frame off a thread that has stopped at a hit, and gives the size of its block.
    pub(in crate::detector::arch) fn leave_filter(&mut self) -> u64 {
        self.0.rsp = self.0.rsp.wrapping_add(FRAME_SIZE);
        self.0.rax
    }
}
