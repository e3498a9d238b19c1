//! Fixed addresses for functions whose code comes later, or changes.

#![expect(unsafe_code, reason = "shares its slots with machine code")]

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering;
use std::{io, mem, slice};

use parking_lot::Mutex;

use super::memory::Place;
use super::pages::Protection;
pub use super::trampoline::Destination;
use super::trampoline::{self, RESOLVING_OFFSET, Resolver, Slot};
use crate::arch::{PAGE, STUB_SIZE};

/// Stubs are made this many bytes at a time, with as many bytes of slots behind them. Their code never changes.
const BLOCK: u64 = 4 * PAGE;

const _: () = assert!(size_of::<Slot>() == STUB_SIZE);

/// The addresses of the stubs that are not in use. Blocks are never freed.
static FREE: Mutex<Vec<u64>> = Mutex::new(Vec::new());

fn add_block(free: &mut Vec<u64>) -> io::Result<()> {
    let pages = Place::NearLibraries.writable_pages(2 * BLOCK)?;
    let code = pages.range().start..pages.range().start + BLOCK;
    // SAFETY: the pages are new and writable, and nothing is written to the first half later.
    unsafe {
        let stubs = ptr::with_exposed_provenance_mut(code.start as usize);
        slice::from_raw_parts_mut(stubs, BLOCK as usize / STUB_SIZE).fill(trampoline::stub(BLOCK as usize));
        pages.protect(code.clone(), Protection::CODE)?;
    }
    mem::forget(pages);
    free.extend(code.step_by(STUB_SIZE));
    Ok(())
}

/// A few bytes of code that jump to wherever they were last pointed. Debuggers know no name for them.
pub struct Stub(u64);

impl Stub {
    /// A stub that must be pointed somewhere before it is called.
    pub fn new() -> io::Result<Self> {
        Self::take(None)
    }

    /// A stub that asks `resolver` at each call where to go, until that is settled.
    pub fn lazy(resolver: Resolver) -> io::Result<Self> {
        Self::take(Some(Box::new(resolver)))
    }

    fn take(resolver: Option<Box<Resolver>>) -> io::Result<Self> {
        let mut free = FREE.lock();
        let stub = loop {
            match free.pop() {
                Some(address) => break Self(address),
                None => add_block(&mut free)?,
            }
        };
        let target = if resolver.is_some() { stub.0 + RESOLVING_OFFSET } else { 0 };
        let slot =
            Slot { target: target.into(), itself: stub.slot().as_ptr(), trampoline: trampoline::address(), resolver };
        // SAFETY: the slot of a free stub is writable, and holds nothing.
        unsafe { stub.slot().write(slot) };
        Ok(stub)
    }

    fn slot(&self) -> NonNull<Slot> {
        NonNull::new(ptr::with_exposed_provenance_mut((self.0 + BLOCK) as usize)).expect("a slot follows its stub")
    }

    pub fn address(&self) -> u64 {
        self.0
    }

    /// Asks the resolver now, unless the stub has been settled.
    pub fn settle(&self) {
        // SAFETY: the slot is filled for as long as the stub lives.
        let slot = unsafe { self.slot().as_ref() };
        if slot.target.load(Ordering::SeqCst) == self.0 + RESOLVING_OFFSET {
            trampoline::resolve(slot);
        }
    }

    /// Any thread may be calling it meanwhile.
    pub fn point_at(&self, target: u64) {
        // SAFETY: the slot is filled for as long as the stub lives.
        unsafe { self.slot().as_ref() }.target.store(target, Ordering::SeqCst);
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.point_at(0);
        // SAFETY: the slot is filled, and the stub's owner has seen to it that no call is in it.
        unsafe { self.slot().drop_in_place() };
        FREE.lock().push(self.0);
    }
}
