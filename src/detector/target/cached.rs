//! Makes many small reads cheap, where they fall close together as a heap's blocks do.

use std::cell::RefCell;
use std::ops::Range;

use super::Memory;
use crate::detector::arch::SMALLEST_PAGE;
use crate::detector::trace::Address;

const PAGES: usize = 8;

#[derive(Default)]
struct Page {
    number: Option<u64>,
    /// It is empty if the page cannot be read.
    bytes: Vec<u8>,
}

/// Memory that is read a page at a time. What it gives may be as old as it is itself.
pub struct Cached<'a> {
    pub live: &'a dyn Memory,
    pages: RefCell<[Page; PAGES]>,
}

impl<'a> Cached<'a> {
    pub fn new(live: &'a dyn Memory) -> Self {
        Self { live, pages: RefCell::default() }
    }
}

impl Memory for Cached<'_> {
    fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize {
        let (number, offset) = (at.0 / SMALLEST_PAGE, (at.0 % SMALLEST_PAGE) as usize);
        if offset + buffer.len() > SMALLEST_PAGE as usize {
            return self.live.read_some(at, buffer);
        }
        let page = &mut self.pages.borrow_mut()[number as usize % PAGES];
        if page.number.replace(number) != Some(number) {
            page.bytes.resize(SMALLEST_PAGE as usize, 0);
            let length = self.live.read_some(Address(number * SMALLEST_PAGE), &mut page.bytes);
            page.bytes.truncate(length);
        }
        let Some(bytes) = page.bytes.get(offset..offset + buffer.len()) else { return 0 };
        buffer.copy_from_slice(bytes);
        buffer.len()
    }

    fn lacks(&self, range: &Range<Address>) -> bool {
        self.live.lacks(range)
    }

    fn is_protected(&self, at: Address) -> bool {
        self.live.is_protected(at)
    }

    fn is_gone(&self) -> bool {
        self.live.is_gone()
    }
}
