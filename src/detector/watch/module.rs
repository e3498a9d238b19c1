//! A file at its place in an address space.

use std::ops::Range;
use std::sync::Arc;

use crate::detector::arch::PAGE;
use crate::detector::symbolize::Binary;
use crate::detector::target::Mapping;
use crate::detector::trace::Address;

pub struct LoadedModule {
    pub binary: Arc<Binary>,
    pub is_executable: bool,
    pub bias: u64,
    pub span: Range<Address>,
    inode: u64,
}

impl LoadedModule {
    /// `None` if `mapping` is not one of the file's segments of code.
    pub(super) fn new(binary: Arc<Binary>, mapping: &Mapping, is_executable: bool) -> Option<Self> {
        let bias = binary.bias(mapping.start, mapping.offset)?;
        let span = Address(binary.span().start).offset(bias)..Address(binary.span().end).offset(bias);
        (!span.is_empty()).then_some(Self { binary, is_executable, bias, span, inode: mapping.inode })
    }

    /// Where an address, as the file counts them, is in the process.
    pub fn at(&self, address: u64) -> Address {
        Address(address).offset(self.bias)
    }

    pub(super) fn has(&self, mapping: &Mapping) -> bool {
        // The first page may be mapped from below the first segment's address.
        mapping.inode == self.inode && (self.span.start.0 / PAGE * PAGE..self.span.end.0).contains(&mapping.start)
    }
}
