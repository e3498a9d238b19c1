//! The code of a call filter. It changes only the flags, x16 and x17, as a linker's veneer may.

use crate::arch::{BREAKPOINT, assemble, load_literal};
use crate::detector::arch::terms::Condition;

pub const MASK_OFFSET: u64 = 8;

/// Branches, less their distances: `b`, `b.ne`, and `cbz` and `cbnz` less their registers.
const JUMP: u32 = 0x1400_0000;
const IF_UNEQUAL: u32 = 0x5400_0001;
const IF_ZERO: u32 = 0xb400_0000;
const IF_NOT_ZERO: u32 = 0xb500_0000;

/// `tbz`, or `tbnz` if `is_set`, for the one bit of `flag`.
const fn if_flag(register: u32, flag: i32, is_set: bool) -> u32 {
    0x3600_0000 | (is_set as u32) << 24 | flag.trailing_zeros() << 19 | register
}

/// `cmp wN, #value`.
fn compare(register: u32, value: u8) -> u32 {
    0x7100_001f | u32::from(value) << 10 | register << 5
}

impl Condition<'_> {
    pub(in crate::detector::arch) fn code(self) -> Vec<u8> {
        let trap = [u32::from_le_bytes(BREAKPOINT.try_into().expect("it is one instruction"))];
        assemble(&match self {
            Self::PathHas { marks, is_second } => [&search(marks, is_second)[..], &trap].concat(),
            Self::FirstArgumentIs(value) => unless(&[&[compare(0, value), IF_UNEQUAL]], &trap),
            // It jumps over its mask. Then comes lsr x16, x16, x0.
            Self::FirstArgumentInMask => {
                unless(&[&[load_literal(16, 8), JUMP | 3, 0, 0, 0x9ac0_2610, if_flag(16, 1, false)]], &trap)
            }
            Self::MapsFileAsCode => {
                let (is_data, is_anonymous) =
                    (if_flag(2, libc::PROT_EXEC, false), if_flag(3, libc::MAP_ANONYMOUS, true));
                unless(&[&[is_data], &[is_anonymous], &[IF_NOT_ZERO | 5]], &trap)
            }
        })
    }
}

/// Code that runs `then`, unless the conditional branch at the end of one of `tests` is taken.
fn unless(tests: &[&[u32]], then: &[u32]) -> Vec<u32> {
    tests.iter().rev().fold(then.to_vec(), |rest, test| {
        let mut code = [test, &rest[..]].concat();
        code[test.len() - 1] |= (1 + rest.len() as u32) << 5;
        code
    })
}

/// Walks along a path with x16, and tries each mark at each place. The trap is to follow.
fn search(marks: &[&str], is_second: bool) -> Vec<u32> {
    // ldrb w17, [x16], #1; cbz x17, past the trap; b, with room for its distance
    let step = vec![0x3840_1611, IF_ZERO | 3 << 5 | 17, JUMP];
    let mut turn = marks.iter().fold(step, |rest, mark| {
        // ldrb w17, [x16, #offset]
        let test = |(offset, letter): (u32, u8)| [0x3940_0211 | offset << 10, compare(17, letter), IF_UNEQUAL];
        let tests = Vec::from_iter((0..).zip(mark.bytes()).map(test));
        let jump_to_trap = JUMP | (1 + rest.len() as u32);
        [unless(&Vec::from_iter(tests.iter().map(|test| &test[..])), &[jump_to_trap]), rest].concat()
    });
    let last = turn.len() - 1;
    turn[last] |= (last as u32).wrapping_neg() & 0x3ff_ffff;
    // mov x16, x1 or x0
    [&[0xaa00_03f0 | u32::from(is_second) << 16][..], &turn].concat()
}
