//! Remembers how some JIT code begins, to tell later whether it is still there.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::detector::arch::SMALLEST_PAGE;
use crate::detector::target::Memory;
use crate::detector::trace::Address;

/// Enough to get past a prologue that many functions share.
const SAMPLE_SIZE: u64 = 256;

#[derive(Clone, Copy)]
pub struct CodeSample {
    pub start: Address,
    size: u64,
    fingerprint: u64,
    is_blank: bool,
}

impl CodeSample {
    /// `None` if nothing is mapped there.
    pub fn take(memory: &dyn Memory, code: &Range<Address>) -> Option<Self> {
        let size = (code.end.0 - code.start.0).min(SAMPLE_SIZE).min(SMALLEST_PAGE - code.start.0 % SMALLEST_PAGE);
        let bytes = memory.bytes(code.start, size)?;
        Some(Self { start: code.start, size, fingerprint: xxh3_64(&bytes), is_blank: is_blank(&bytes) })
    }

    /// The same code as it is now.
    pub fn retake(&self, memory: &dyn Memory) -> Option<Self> {
        Self::take(memory, &(self.start..self.start.offset(self.size)))
    }

    pub fn is_unchanged(&self, memory: &dyn Memory) -> bool {
        self.retake(memory).is_some_and(|now| now.fingerprint == self.fingerprint)
    }

    /// Whether it has been unmapped, or has been replaced by an empty mapping with no access. Code that has merely been
    /// protected is not gone, since the JIT can make it accessible again.
    pub fn is_gone(&self, memory: &dyn Memory) -> bool {
        match self.retake(memory) {
            Some(now) => now.is_blank && !self.is_blank && memory.is_protected(self.start),
            None => memory.is_unmapped(self.start),
        }
    }
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}
