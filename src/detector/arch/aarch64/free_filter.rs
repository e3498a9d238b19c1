//! The code of a free filter. It may change x16 and x17, as a linker's veneer may.
//!
//! Loads can be reordered here. The table is read with acquiring ones, so that they see its changes in the order in
//! which jitsan has made them.

#![expect(unsafe_code, reason = "assembles code that is copied into the program, and never runs in this process")]

use super::registers::Registers;
use crate::arch::SMALLEST_PAGE;
use crate::detector::arch::filter_layout::{
    CODE_SIZE, HASH_FACTOR, HUGE_BLOCK_BITS, LARGE_REGIONS, MARKS, SMALL_REGIONS, Template,
};

/// What the filter saves: x0 to x15, x18 and the link register.
const FRAME_SIZE: u64 = 18 * 8;

std::arch::global_asm!(
    r#"
    .macro jitsan_each_saved instruction
        \instruction x0, x1, [sp]
        \instruction x2, x3, [sp, #16]
        \instruction x4, x5, [sp, #32]
        \instruction x6, x7, [sp, #48]
        \instruction x8, x9, [sp, #64]
        \instruction x10, x11, [sp, #80]
        \instruction x12, x13, [sp, #96]
        \instruction x14, x15, [sp, #112]
        \instruction x18, x30, [sp, #128]
    .endm

    .macro jitsan_skip_region array, bits
        ubfx x5, x4, #\bits, #{mark_bits}
        add x5, x5, x8
        mov x9, #\array
        ldrb w5, [x5, x9]
        cbnz w5, 5f
        orr x4, x4, #(1 << \bits) - 1
        b 4f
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
        stp x0, x30, [sp, #-16]!
        ldr x16, .Lfilter_is_owned
        blr x16
        mov w17, w0
        ldp x0, x30, [sp], #16
        cbz w17, .Lfilter_start_only
        ldr x16, .Lfilter_size_of
        br x16
    .Lfilter_start_only:
        mov x0, #0
        ret
    .Lfilter_second_argument:
        mov x0, x1
        ret
    .Lfilter_whole_pages:
        ldr x16, .Lfilter_page_mask
        add x0, x1, x16
        bic x0, x0, x16
        ret

    .Lfilter_follow:
        jitsan_each_saved ldp
        add sp, sp, #{frame_size}
        stp x29, x30, [sp, #-16]!
        mov x29, sp
        bl .Lfilter_original
        ldp x29, x30, [sp], #16
    .Lfilter_returned:
        brk #0
        ret

    .Lfilter_entry:
        cbz x0, .Lfilter_original
        ldr x16, .Lfilter_table
        ldrb w16, [x16]
        cbz w16, .Lfilter_original
        ldr x16, .Lfilter_exempt
        sub x17, x30, x16
        ldr x16, .Lfilter_exempt_size
        cmp x17, x16
        b.lo .Lfilter_original
        sub sp, sp, #{frame_size}
        jitsan_each_saved stp
        ldr x16, .Lfilter_measure
        blr x16
    .Lfilter_measured:
        // x0 is the block, x2 its size and at least 1, x8 the header, and x11 the slots. x3 ends in the hash's shift.
        cmp x0, #0
        cinc x2, x0, eq
        ldp x0, x1, [sp]
        ldr x8, .Lfilter_table
        ldar x3, [x8]
        ands x11, x3, #-64
        b.eq .Lfilter_miss
        lsr x4, x2, #{huge_block_bits}
        cbnz x4, 6f

        // x4 goes through the block's pages up to x10, and x5 through each page's slots.
        add x10, x0, x2
        sub x10, x10, #1
        lsr x10, x10, #{page_bits}
        lsr x4, x0, #{page_bits}
        mov w6, #{hash_factor} & 0xffff
        movk w6, #{hash_factor} >> 16, lsl #16
    2:  jitsan_skip_region {large_array}, {large_bits}
        jitsan_skip_region {small_array}, {small_bits}
        mul w5, w4, w6
        lsr w5, w5, w3
        add x5, x11, x5, lsl #3
    3:  ldar x9, [x5]
        cbz x9, 4f
        add x5, x5, #8
        sub x9, x9, x0
        cmp x9, x2
        b.hs 3b
        b 6f
    4:  add x4, x4, #1
        cmp x4, x10
        b.ls 2b
        b .Lfilter_miss

    6:  ldr x30, [sp, #136]
    .Lfilter_hit:
        brk #0
    .Lfilter_miss:
        jitsan_each_saved ldp
        add sp, sp, #{frame_size}
    .Lfilter_original:

    .org jitsan_free_filter + {code_size}
    .irp label, start_only, second_argument, whole_pages, if_owned, follow, returned, entry, measured, hit, original
        .quad .Lfilter_\label - jitsan_free_filter
    .endr
    .popsection
    "#,
    frame_size = const FRAME_SIZE,
    page_bits = const SMALLEST_PAGE.ilog2(),
    hash_factor = const HASH_FACTOR,
    huge_block_bits = const HUGE_BLOCK_BITS,
    mark_bits = const MARKS.ilog2(),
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
    pub(in crate::detector::arch) fn leave_filter(&mut self) -> u64 {
        self.raw.sp = self.raw.sp.wrapping_add(FRAME_SIZE);
        self.raw.regs[2]
    }
}
