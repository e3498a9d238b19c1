//! Memory as the program itself can read it. A debugger can also read pages that have no access.

use super::Memory;
use crate::detector::arch::SMALLEST_PAGE;
use crate::detector::trace::Address;

pub struct Accessible<'a>(pub &'a dyn Memory);

impl Memory for Accessible<'_> {
    fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize {
        let (length, mut accessible) = (self.0.read_some(at, buffer), 0);
        while accessible < length && !self.0.is_protected(at.offset(accessible as u64)) {
            accessible += (SMALLEST_PAGE - at.offset(accessible as u64).0 % SMALLEST_PAGE) as usize;
        }
        length.min(accessible)
    }

    fn is_gone(&self) -> bool {
        self.0.is_gone()
    }
}
