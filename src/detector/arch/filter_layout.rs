//! What a free filter's code and jitsan agree on: the table of watched addresses, and the labels of that code.
//!
//! The table has a header and slots. The slots are a hash table with linear probing, in which an address hashes by its
//! page, which here is always 4 KiB. The header's first word says where they are, and is zero while nothing is watched. Then come two arrays of
//! bytes, which mark the regions of 16 MiB and of 256 KiB that have ever held a watched address. A search skips the
//! other regions, so a large block costs little more than a small one.

use crate::arch::SMALLEST_PAGE;
use crate::detector::trace::Address;

pub const HASH_FACTOR: u32 = 0x61c8_8647;

/// Each array of marks has this many, and regions that lie so many apart share one.
pub const MARKS: u64 = 4096;

/// Where each array is in the header, and how many pages one of its regions has, as a power of two.
pub const LARGE_REGIONS: (u64, u32) = (64, 12);
pub const SMALL_REGIONS: (u64, u32) = (64 + MARKS, 6);

pub const HEADER_SIZE: u64 = 64 + 2 * MARKS;

/// A block of this size traps without a search, which would take longer than the stop does.
pub const HUGE_BLOCK_BITS: u32 = 37;

/// The bytes of the header that must be set before `address` can be found.
pub fn region_marks(address: Address) -> [u64; 2] {
    [LARGE_REGIONS, SMALL_REGIONS].map(|(array, bits)| array + ((address.0 / SMALLEST_PAGE) >> bits) % MARKS)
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
        ((address.0 / SMALLEST_PAGE) as u32).wrapping_mul(HASH_FACTOR) >> (32 - self.bits)
    }

    /// The header's first word. One store changes both the place and the size, so no thread sees a mixture.
    pub fn header_word(self) -> u64 {
        self.start.0 | u64::from(32 - self.bits)
    }
}

pub const CODE_SIZE: usize = 576;

/// The code, and the offsets of its labels. It begins with seven words that each copy has its own values in.
#[repr(C)]
pub struct Template {
    pub code: [u8; CODE_SIZE],
    pub start_only: u64,
    pub second_argument: u64,
    pub whole_pages: u64,
    pub if_owned: u64,
    pub follow: u64,
    pub returned: u64,
    pub entry: u64,
    pub measured: u64,
    pub hit: u64,
    pub original: u64,
}
