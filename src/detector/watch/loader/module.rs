//! A file at its place in an address space.

use std::ops::Range;
use std::sync::Arc;

use crate::detector::arch::page_size;
use crate::detector::symbolize::Binary;
use crate::detector::trace::Address;

pub struct LoadedModule {
    pub binary: Arc<Binary>,
    pub is_executable: bool,
    pub bias: u64,
    pub span: Range<Address>,
    /// It is the C library, and no more than that.
    pub is_c_library: bool,
}

impl LoadedModule {
    /// `None` if the file has nothing to load.
    pub fn new(binary: Arc<Binary>, bias: u64, is_executable: bool, has_c_library: bool) -> Option<Self> {
        // The first page may be mapped from below the first segment's address.
        let span = Address(binary.span().start / page_size() * page_size()).offset(bias)
            ..Address(binary.span().end).offset(bias);
        let is_c_library = has_c_library && !is_executable;
        (!span.is_empty()).then_some(Self { binary, is_executable, bias, span, is_c_library })
    }

    /// The pages of its code.
    pub fn code(&self) -> impl Iterator<Item = Range<Address>> {
        self.binary.code_pages().map(|pages| self.at(pages.start)..self.at(pages.end)).filter(|pages| !pages.is_empty())
    }

    pub fn has_code_at(&self, at: Address) -> bool {
        self.code().any(|code| code.contains(&at))
    }

    /// Where an address, as the file counts them, is in the process.
    pub fn at(&self, address: u64) -> Address {
        Address(address).offset(self.bias)
    }
}
