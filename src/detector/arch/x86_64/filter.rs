//! The code that runs inside the program ahead of `free` and its relatives, and the layout of the table that it reads.
//!
//! The code traps only if the block holds an address that is in the table. It allocates nothing, takes no lock, and
//! keeps every integer register, since a compiler may know that a small `operator delete` leaves some alone.
//!
//! The table has a header and slots. The slots are a hash table with linear probing, in which an address hashes by its
//! page. The header's first word says where they are, and is zero while nothing is watched. Then come two arrays of
//! bytes, which mark the regions of 16 MiB and of 256 KiB that have ever held a watched address. A search skips the
//! other regions, so a large block costs little more than a small one.

#![expect(unsafe_code, reason = "assembles code that is copied into the program, and never runs in this process")]

use std::ops::Range;

use super::instructions::MOVED_LIMIT;
use super::registers::Registers;
use crate::arch::PAGE;
use crate::detector::trace::Address;

const HASH_FACTOR: u32 = 0x61c8_8647;

/// Each array of marks has this many, and regions that lie so many apart share one.
const MARKS: u64 = 4096;

/// Where each array is in the header, and how many pages one of its regions has, as a power of two.
const LARGE_REGIONS: (u64, u32) = (64, 12);
const SMALL_REGIONS: (u64, u32) = (64 + MARKS, 6);

pub const HEADER_SIZE: u64 = 64 + 2 * MARKS;

/// A block of this size traps without a search, which would take longer than the stop does.
const HUGE_BLOCK_BITS: u32 = 37;

/// The bytes of the header that must be set before `address` can be found.
pub fn region_marks(address: Address) -> [u64; 2] {
    [LARGE_REGIONS, SMALL_REGIONS].map(|(array, bits)| array + ((address.0 / PAGE) >> bits) % MARKS)
}

/// The slots in the program, which are words.
#[derive(Clone, Copy)]
pub struct Slots {
    /// It is aligned to 64 bytes.
    pub start: Address,
    /// An address hashes to so many bits.
    pub bits: u32,
}

impl Slots {
    /// Probing does not wrap around, so there are spare slots, and the last stays empty.
    pub fn count(bits: u32) -> u32 {
        5 << (bits - 2)
    }

    /// The slot at which the search for `address` begins.
    pub fn home(self, address: Address) -> u32 {
        ((address.0 / PAGE) as u32).wrapping_mul(HASH_FACTOR) >> (32 - self.bits)
    }

    /// The header's first word. One store changes both the place and the size, so no thread sees a mixture.
    pub fn header_word(self) -> u64 {
        self.start.0 | u64::from(32 - self.bits)
    }
}

const CODE_SIZE: usize = 384;

/// What the filter pushes: every integer register that a call may change.
const FRAME_SIZE: u64 = 9 * 8;

/// The code, and the offsets of its labels.
#[repr(C)]
struct Template {
    code: [u8; CODE_SIZE],
    start_only: u64,
    second_argument: u64,
    whole_pages: u64,
    if_owned: u64,
    follow: u64,
    returned: u64,
    entry: u64,
    measured: u64,
    hit: u64,
    original: u64,
}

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
        lea rax, [rsi + {page} - 1]
        and rax, -{page}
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
    page = const PAGE,
    page_bits = const PAGE.ilog2(),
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
    safe static TEMPLATE: Template;
}

/// How the filter learns the size of the block that a function is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// It does not, and looks up the block's first address alone.
    StartOnly,
    SecondArgument,
    /// The second argument, rounded up.
    WholePages,
    /// It calls the allocator's `size_of`, but only if `is_owned`, where there is one, says that it may.
    Asked {
        size_of: Address,
        is_owned: Option<Address>,
    },
}

/// Why a thread has trapped in a filter.
pub enum FilterStop {
    /// The function is about to be given a block that holds a watched address.
    Hit { block: Range<Address>, second_argument: u64 },
    /// The call that [`Filter::follow`] asked for has returned.
    Returned { result: Address },
}

/// One function's copy of the code, by its address in the program.
#[derive(Clone, Copy)]
pub struct Filter(pub Address);

impl Filter {
    /// The room that a copy needs, with the function's first instructions after it.
    pub const SIZE: u64 = (CODE_SIZE + MOVED_LIMIT) as u64;

    /// The code that the function's first instructions must follow. It passes calls from the code in `exempt` straight on.
    pub fn code(self, table: Address, extent: Extent, exempt: &Range<Address>) -> Vec<u8> {
        let at = |label: u64| self.0.offset(label);
        let (measure, size_of, is_owned) = match extent {
            Extent::StartOnly => (at(TEMPLATE.start_only), Address::NULL, Address::NULL),
            Extent::SecondArgument => (at(TEMPLATE.second_argument), Address::NULL, Address::NULL),
            Extent::WholePages => (at(TEMPLATE.whole_pages), Address::NULL, Address::NULL),
            Extent::Asked { size_of, is_owned: None } => (size_of, Address::NULL, Address::NULL),
            Extent::Asked { size_of, is_owned: Some(is_owned) } => (at(TEMPLATE.if_owned), size_of, is_owned),
        };
        let words = [table.0, measure.0, size_of.0, is_owned.0, exempt.start.0, exempt.end.0 - exempt.start.0];
        let words = words.map(u64::to_le_bytes);
        let words = words.as_flattened();
        [words, &TEMPLATE.code[words.len()..TEMPLATE.original as usize]].concat()
    }

    pub fn entry(self) -> Address {
        self.0.offset(TEMPLATE.entry)
    }

    /// The writes after which it never traps.
    pub fn disarming(self) -> [(Address, &'static [u8]); 2] {
        const NOP: &[u8] = &[0x90];
        [TEMPLATE.hit, TEMPLATE.returned].map(|trap| (self.0.offset(trap), NOP))
    }

    /// Reads a trap, and gives the registers that a thread has as it enters `function`, to unwind from.
    pub fn stop(self, mut registers: Registers, function: Address) -> Option<(FilterStop, Registers)> {
        registers.rewind_to_breakpoint();
        let r = &mut registers.0;
        let stop = match std::mem::replace(&mut r.rip, function.0).wrapping_sub(self.0.0) {
            label if label == TEMPLATE.hit => {
                r.rsp = r.rsp.wrapping_add(FRAME_SIZE);
                FilterStop::Hit { block: Address(r.rdi)..Address(r.rdi.saturating_add(r.rax)), second_argument: r.rsi }
            }
            label if label == TEMPLATE.returned => FilterStop::Returned { result: Address(r.rax) },
            _ => return None,
        };
        Some((stop, registers))
    }

    /// Has a thread that is stopped at a hit call the function, and trap again when that returns.
    pub fn follow(self, registers: &mut Registers) {
        registers.0.rip = self.0.offset(TEMPLATE.follow).0;
    }

    /// Gives up on the size of a block, for a thread in the allocator's `size_of`, which returns to `returns_to`. It
    /// returns false if the thread is somewhere else.
    pub fn give_up_measuring(self, registers: &mut Registers, returns_to: Address) -> bool {
        let is_measuring = returns_to == self.0.offset(TEMPLATE.measured);
        if is_measuring {
            registers.0.rip = self.0.offset(TEMPLATE.start_only).0;
        }
        is_measuring
    }
}
