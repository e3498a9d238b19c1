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

use super::memory::{AddressRegion, Draft, Need};
use super::pages::Protection;
use crate::jit::llvm::{self, sys::error::LLVMErrorRef};

/// The alignment of the room that a caller asks for beside the object's code.
const CODE_ALIGNMENT: u64 = 16;

#[repr(C)]
struct Segment {
    /// `orc::MemProt`, whose bits are those of `mmap`.
    protection: u64,
    size: u64,
    alignment: u64,
    address: u64,
    /// Where to write what will be at that address.
    bytes: *mut u8,
}

#[repr(C)]
struct Client<'a> {
    data: &'a mut ObjectLayout,
    allocate: unsafe extern "C" fn(&mut ObjectLayout, *mut Segment, usize) -> bool,
    section: extern "C" fn(&mut ObjectLayout, usize, u64),
    common: unsafe extern "C" fn(&mut ObjectLayout, *const u8, usize, u64),
    unwind_table: extern "C" fn(&mut ObjectLayout, u64, u64),
    plt: extern "C" fn(&mut ObjectLayout, u64, u64),
    external: unsafe extern "C" fn(&mut ObjectLayout, *const u8, usize, bool),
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
pub struct ObjectLayout {
    pub memory: Draft,
    /// By index, and 0 for a section that is not loaded.
    pub sections: Vec<u64>,
    pub commons: HashMap<String, u64>,
    pub unwind_table: Range<u64>,
    /// The stubs through which it calls what is out of reach.
    pub plt: Range<u64>,
    pub externals: Vec<External>,
    /// The room for code of the caller's own.
    pub extra_code: Range<u64>,
    place: AddressRegion,
    refusal: Option<io::Error>,
}

impl ObjectLayout {
    fn allocate(&mut self, segments: &mut [Segment]) -> io::Result<()> {
        let need = |it: &Segment| Need {
            protection: Protection::from_bits(it.protection),
            size: it.size,
            alignment: it.alignment,
        };
        let extra = Need { protection: Protection::CODE, size: self.extra_code.end, alignment: CODE_ALIGNMENT };
        let needs: Vec<_> = segments.iter().map(need).chain((extra.size > 0).then_some(extra)).collect();
        self.memory = Draft::new(&needs, self.place)?;
        let mut ranges = Vec::from_iter(self.memory.segments().map(|(range, _)| range)).into_iter();
        for (segment, range) in segments.iter_mut().zip(&mut ranges) {
            segment.address = range.start;
            segment.bytes = self.memory.bytes(range).expect("a segment has its bytes").as_mut_ptr();
        }
        self.extra_code = ranges.next().unwrap_or_default();
        Ok(())
    }
}

unsafe extern "C" fn allocate(placement: &mut ObjectLayout, segments: *mut Segment, count: usize) -> bool {
    // SAFETY: the shim passes an array of this length.
    placement.refusal = placement.allocate(unsafe { slice::from_raw_parts_mut(segments, count) }).err();
    placement.refusal.is_none()
}

extern "C" fn section(placement: &mut ObjectLayout, index: usize, address: u64) {
    if let Some(section) = placement.sections.get_mut(index) {
        *section = address;
    }
}

unsafe extern "C" fn common(placement: &mut ObjectLayout, name: *const u8, length: usize, address: u64) {
    // SAFETY: the shim passes a name of this length.
    placement.commons.insert(unsafe { llvm::text(name, length) }, address);
}

extern "C" fn unwind_table(placement: &mut ObjectLayout, address: u64, size: u64) {
    placement.unwind_table = address..address + size;
}

extern "C" fn plt(placement: &mut ObjectLayout, address: u64, size: u64) {
    placement.plt = address..address + size;
}

unsafe extern "C" fn external(placement: &mut ObjectLayout, name: *const u8, length: usize, is_weak: bool) {
    // SAFETY: the shim passes a name of this length.
    placement.externals.push(External { name: unsafe { llvm::text(name, length) }, is_weak });
}

/// JITLink's state, which points into the object and into the placement's memory.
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
    placement: ObjectLayout,
}

impl Link {
    /// Places `object`, which comes from `Object::for_linker`, with room for `extra_code` more bytes of code.
    pub fn begin(
        name: &str,
        object: Vec<u8>,
        sections: usize,
        extra_code: usize,
        place: AddressRegion,
    ) -> Result<Self, String> {
        let mut placement = ObjectLayout {
            sections: vec![0; sections],
            extra_code: 0..extra_code as u64,
            place,
            ..ObjectLayout::default()
        };
        let mut client = Client { data: &mut placement, allocate, section, common, unwind_table, plt, external };
        let (name, mut begun) = (llvm::c_name(name), Begun(ptr::null_mut()));
        // SAFETY: the object has been checked and outlives `begun`, and the client is used only during this call.
        let outcome = unsafe {
            let client = (&raw mut client).cast();
            llvm::take_error(jitsan_link_begin(name.as_ptr(), object.as_ptr(), object.len(), client, &mut begun.0))
        };
        // JITLink asks for no memory if the object has nothing to load.
        if outcome.is_ok() && placement.memory.is_empty() && extra_code > 0 {
            placement.refusal = placement.allocate(&mut []).err();
        }
        match placement.refusal.take() {
            Some(why) => Err(why.to_string()),
            None => outcome.map(|()| Self { begun, _object: object, placement }),
        }
    }

    pub fn placement(&self) -> &ObjectLayout {
        &self.placement
    }

    /// Applies the relocations, given the address of each of the placement's externals.
    pub fn finish(self, addresses: &[u64]) -> Result<ObjectLayout, String> {
        assert_eq!(addresses.len(), self.placement.externals.len());
        // SAFETY: there is an address for each external, and the memory is still a draft.
        unsafe { llvm::take_error(jitsan_link_finish(self.begun.0, addresses.as_ptr())) }.map(|()| self.placement)
    }
}
