//! The code of a call filter. It changes only the flags and r11, as a system call does.

use crate::arch::BREAKPOINT;
use crate::detector::arch::terms::Condition;

/// Where the code for [`Condition::FirstArgumentInMask`] has its mask.
pub const MASK_OFFSET: u64 = LOAD_MASK.len() as u64;

/// `mov r11, imm64`, which the mask follows.
const LOAD_MASK: [u8; 2] = [0x49, 0xbb];

impl Condition<'_> {
    /// It ends in the breakpoint, which other calls jump past.
    pub(in crate::detector::arch) fn code(self) -> Vec<u8> {
        match self {
            Self::PathHas { marks, is_second } => search(marks, is_second),
            // cmp edi, value
            Self::FirstArgumentIs(value) => if_all_zero(&[&[0x83, 0xff, value]], BREAKPOINT),
            // bt r11, rdi; jnc past
            Self::FirstArgumentInMask => {
                [&LOAD_MASK[..], &[0; 8], &[0x49, 0x0f, 0xa3, 0xfb, 0x73, 1], BREAKPOINT].concat()
            }
            Self::MapsFileAsCode => {
                // mov r11d, edx; not r11d; test r11b, PROT_EXEC
                let is_code = [0x41, 0x89, 0xd3, 0x41, 0xf7, 0xd3, 0x41, 0xf6, 0xc3, libc::PROT_EXEC as u8];
                // test cl, MAP_ANONYMOUS, and test r9, r9
                if_all_zero(&[&is_code, &[0xf6, 0xc1, libc::MAP_ANONYMOUS as u8], &[0x4d, 0x85, 0xc9]], BREAKPOINT)
            }
        }
    }
}

/// Code that runs `then` if each of `tests` sets the zero flag.
fn if_all_zero(tests: &[&[u8]], then: &[u8]) -> Vec<u8> {
    const JUMP_UNLESS_ZERO: u8 = 0x75;
    tests
        .iter()
        .rev()
        .fold(then.to_vec(), |rest, test| [test, &[JUMP_UNLESS_ZERO, rest.len() as u8][..], &rest].concat())
}

/// Walks along a path with r11, and tries each mark at each place.
fn search(marks: &[&str], is_second: bool) -> Vec<u8> {
    // cmp byte [r11], 0; lea r11, [r11 + 1]; jne, with room for its distance; jmp past
    const STEP: [u8; 16] = [0x41, 0x80, 0x3b, 0, 0x4d, 0x8d, 0x5b, 1, 0x0f, 0x85, 0, 0, 0, 0, 0xeb, 1];
    let mut turn = marks.iter().fold(STEP.to_vec(), |rest, mark| {
        // cmp byte [r11 + offset], letter
        let tests = Vec::from_iter((0..).zip(mark.bytes()).map(|(offset, letter)| [0x41, 0x80, 0x7b, offset, letter]));
        let jump_to_trap = [&[0xe9][..], &(rest.len() as u32).to_le_bytes()].concat();
        [if_all_zero(&Vec::from_iter(tests.iter().map(|test| &test[..])), &jump_to_trap), rest].concat()
    });
    let after_jump = turn.len() - 2;
    turn[after_jump - 4..after_jump].copy_from_slice(&(-(after_jump as i32)).to_le_bytes());
    // mov r11, rsi or rdi
    [&[0x49, 0x89, if is_second { 0xf3 } else { 0xfb }][..], &turn, BREAKPOINT].concat()
}
