//! One object's way through JITLink, in two steps.
//!
//! The first step gives every definition its address, and the second writes the addresses of other symbols in. So
//! objects that refer to each other can each take the first before any takes the second. There is no ORC session, since
//! we resolve every name ourselves, and links share nothing.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::{io, ptr, slice};

use super::memory::{Pages, Protection};
use crate::arch::PAGE;
use crate::jit::llvm::{self, sys::error::LLVMErrorRef};

/// The alignment of the room that a caller asks for beside the object's code.
const CODE_ALIGNMENT: u64 = 16;

#[repr(C)]
struct Segment {
    /// `orc::MemProt`, whose bits are those of `mmap`.
    protection: u64,
    size: u64,
    address: u64,
}

#[repr(C)]
struct Client<'a> {
    data: &'a mut Placement,
    allocate: unsafe extern "C" fn(&mut Placement, *mut Segment, usize) -> bool,
    section: extern "C" fn(&mut Placement, usize, u64),
    common: unsafe extern "C" fn(&mut Placement, *const u8, usize, u64),
    unwind_table: extern "C" fn(&mut Placement, u64, u64),
    external: unsafe extern "C" fn(&mut Placement, *const u8, usize, bool),
}

unsafe extern "C" {
    fn jitsan_link_begin(
        name: *const c_char,
        object: *const u8,
        size: usize,
        client: *mut c_void,
        begun: &mut *mut c_void,
    ) -> LLVMErrorRef;
    fn jitsan_link_finish(begun: *mut c_void, addresses: *const u64) -> LLVMErrorRef;
    fn jitsan_link_dispose(begun: *mut c_void);
}

/// A symbol that the object uses and does not define.
pub struct External {
    pub name: String,
    pub is_weak: bool,
}

/// Where the parts of an object are.
#[derive(Default)]
pub struct Placement {
    /// Still writable throughout. An object with nothing to load has none.
    pub pages: Option<Pages>,
    /// What each part of the pages is to be.
    pub segments: Vec<(Range<u64>, Protection)>,
    /// By index, and 0 for a section that is not loaded.
    pub sections: Vec<u64>,
    pub commons: HashMap<String, u64>,
    pub unwind_table: Range<u64>,
    pub externals: Vec<External>,
    /// The room for code of the caller's own.
    pub extra_code: Range<u64>,
    refusal: Option<io::Error>,
}

impl Placement {
    /// Gives each segment pages of its own, one after the other.
    fn allocate(&mut self, segments: &mut [Segment]) -> io::Result<()> {
        let extra = self.extra_code.end;
        let is_code = |segment: &Segment| Protection::from_bits(segment.protection) == Protection::CODE;
        let lacks_code = extra > 0 && !segments.iter().any(is_code);
        let mut only_extra = lacks_code.then_some(Segment { protection: Protection::CODE.bits(), size: 0, address: 0 });
        let mut end = 0;
        for segment in segments.iter_mut().chain(&mut only_extra) {
            (segment.address, end) = (end, end + segment.size);
            if is_code(segment) {
                end = end.next_multiple_of(CODE_ALIGNMENT) + extra;
                self.extra_code = end - extra..end;
            }
            end = end.next_multiple_of(PAGE);
            self.segments.push((segment.address..end, Protection::from_bits(segment.protection)));
        }
        let start = self.pages.insert(Pages::new(end.max(PAGE))?).range().start;
        segments.iter_mut().for_each(|segment| segment.address += start);
        for range in self.segments.iter_mut().map(|(range, _)| range).chain([&mut self.extra_code]) {
            *range = start + range.start..start + range.end;
        }
        Ok(())
    }
}

unsafe extern "C" fn allocate(placement: &mut Placement, segments: *mut Segment, count: usize) -> bool {
    // SAFETY: the shim passes an array of this length.
    placement.refusal = placement.allocate(unsafe { slice::from_raw_parts_mut(segments, count) }).err();
    placement.refusal.is_none()
}

extern "C" fn section(placement: &mut Placement, index: usize, address: u64) {
    placement.sections.get_mut(index).into_iter().for_each(|section| *section = address);
}

unsafe extern "C" fn common(placement: &mut Placement, name: *const u8, length: usize, address: u64) {
    // SAFETY: the shim passes a name of this length.
    placement.commons.insert(unsafe { llvm::text(name, length) }, address);
}

extern "C" fn unwind_table(placement: &mut Placement, address: u64, size: u64) {
    placement.unwind_table = address..address + size;
}

unsafe extern "C" fn external(placement: &mut Placement, name: *const u8, length: usize, is_weak: bool) {
    // SAFETY: the shim passes a name of this length.
    placement.externals.push(External { name: unsafe { llvm::text(name, length) }, is_weak });
}

/// JITLink's state, which points into the object and into the placement's pages.
struct Begun(*mut c_void);

impl Drop for Begun {
    fn drop(&mut self) {
        // SAFETY: it came from `jitsan_link_begin`.
        unsafe { jitsan_link_dispose(self.0) };
    }
}

/// A link between its two steps.
pub struct Link {
    begun: Begun,
    _object: Vec<u8>,
    placement: Placement,
}

impl Link {
    /// Places `object`, which comes from `Object::for_linker`, with room for `extra_code` more bytes of code.
    pub fn begin(name: &str, object: Vec<u8>, sections: usize, extra_code: usize) -> Result<Self, String> {
        let mut placement =
            Placement { sections: vec![0; sections], extra_code: 0..extra_code as u64, ..Placement::default() };
        let mut client = Client { data: &mut placement, allocate, section, common, unwind_table, external };
        let (name, mut begun) = (llvm::c_name(name), Begun(ptr::null_mut()));
        // SAFETY: the object has been checked and outlives `begun`, and the client is used only during this call.
        let outcome = unsafe {
            let client = (&raw mut client).cast();
            llvm::take_error(jitsan_link_begin(name.as_ptr(), object.as_ptr(), object.len(), client, &mut begun.0))
        };
        // JITLink asks for no memory if the object has nothing to load.
        if outcome.is_ok() && placement.pages.is_none() && extra_code > 0 {
            placement.refusal = placement.allocate(&mut []).err();
        }
        match placement.refusal.take() {
            Some(why) => Err(why.to_string()),
            None => outcome.map(|()| Self { begun, _object: object, placement }),
        }
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Applies the relocations, given the address of each of the placement's externals.
    pub fn finish(self, addresses: &[u64]) -> Result<Placement, String> {
        assert_eq!(addresses.len(), self.placement.externals.len());
        // SAFETY: there is an address for each external, and the pages are still mapped and writable.
        unsafe { llvm::take_error(jitsan_link_finish(self.begun.0, addresses.as_ptr())) }.map(|()| self.placement)
    }
}
