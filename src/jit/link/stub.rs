//! Fixed addresses for functions whose code comes later, or changes.

#![expect(unsafe_code, reason = "shares its slots with machine code")]

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{io, slice};

use parking_lot::Mutex;

use super::arch::trampoline::{self, RESOLVING_OFFSET};
use super::memory::AddressRegion;
use super::pages::{Pages, Protection};
use super::slot::{self, Resolver, Slot};
use crate::Registry;
use crate::arch::{STUB_SIZE, page_size, synchronise_code};
use crate::describe::{Description, Formats, Function, Published};

/// Stubs are made this many bytes at a time, with as many bytes of slots behind them. Their code never changes.
fn block_size() -> u64 {
    page_size().max(16 << 10)
}

/// What debuggers and perf call them.
const NAME: &str = "jitsan_stub";

const _: () = assert!(size_of::<Slot>() == STUB_SIZE);

/// Stubs that debuggers, the unwinder and perf know. Its parts drop in this order.
struct Block {
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "it is only dropped"))]
    published: Published,
    _pages: Pages,
}

/// The stubs of one JIT. Their memory is freed whenever none is in use.
pub struct Stubs {
    registry: Registry,
    profile: Formats,
    /// The addresses of the stubs that are not in use, and all the blocks.
    state: Mutex<(Vec<u64>, Vec<Block>)>,
}

impl Stubs {
    pub fn new(registry: Registry, profile: Formats) -> Arc<Self> {
        Arc::new(Self { registry, profile, state: Mutex::default() })
    }

    /// A stub that must be pointed somewhere before it is called.
    pub fn plain(self: &Arc<Self>) -> io::Result<Stub> {
        self.take(None)
    }

    /// A stub that asks `resolver` at each call where to go, until that is settled.
    pub fn lazy(self: &Arc<Self>, resolver: Resolver) -> io::Result<Stub> {
        self.take(Some(Box::new(resolver)))
    }

    /// Withdraws them from debuggers, as at the end of a program.
    #[cfg(feature = "cli")]
    pub fn hide(&self) {
        for block in &self.state.lock().1 {
            // It may have been hidden before.
            let _ = self.registry.unregister(block.published.registration.key());
        }
    }

    fn take(self: &Arc<Self>, resolver: Option<Box<Resolver>>) -> io::Result<Stub> {
        let (free, blocks) = &mut *self.state.lock();
        let stub = loop {
            match free.pop() {
                Some(address) => break Stub { address, home: Arc::clone(self) },
                None => blocks.push(self.new_block(free)?),
            }
        };
        let target = if resolver.is_some() { stub.address + RESOLVING_OFFSET } else { 0 };
        let slot =
            Slot { target: target.into(), itself: stub.slot().as_ptr(), trampoline: trampoline::address(), resolver };
        // SAFETY: the slot of a free stub is writable, and holds nothing.
        unsafe { stub.slot().write(slot) };
        Ok(stub)
    }

    fn new_block(&self, free: &mut Vec<u64>) -> io::Result<Block> {
        let pages = AddressRegion::NearLibraries.writable_pages(2 * block_size())?;
        let code = pages.range().start..pages.range().start + block_size();
        // SAFETY: the pages are new and writable, and nothing is written to the first half later.
        unsafe {
            let stubs = ptr::with_exposed_provenance_mut(code.start as usize);
            slice::from_raw_parts_mut(stubs, block_size() as usize / STUB_SIZE)
                .fill(trampoline::stub(block_size() as usize));
            pages.protect(code.clone(), Protection::CODE)?;
            synchronise_code(slice::from_ref(&code))?;
        }
        if self.profile.map {
            pages.never_reuse();
        }
        let description = Description::of_functions(NAME, [Function::new(NAME, code.clone())])
            .frame_rules(&trampoline::frame_rules(&code))
            .arena(pages.range())
            .perf_map(self.profile.map)
            .jitdump(self.profile.dump);
        // SAFETY: the stubs have just been written, and the rules are theirs.
        let published = unsafe { description.publish(&self.registry, false) }.map_err(io::Error::other)?;
        free.extend(code.step_by(STUB_SIZE));
        Ok(Block { published, _pages: pages })
    }
}

/// A few bytes of code that jump to wherever they were last pointed.
pub struct Stub {
    address: u64,
    home: Arc<Stubs>,
}

impl Stub {
    fn slot(&self) -> NonNull<Slot> {
        NonNull::new(ptr::with_exposed_provenance_mut((self.address + block_size()) as usize))
            .expect("a slot follows its stub")
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    fn filled_slot(&self) -> &Slot {
        // SAFETY: the slot is filled for as long as the stub lives.
        unsafe { self.slot().as_ref() }
    }

    /// Whether a call would ask the resolver.
    pub fn is_unsettled(&self) -> bool {
        self.filled_slot().target.load(Ordering::SeqCst) == self.address + RESOLVING_OFFSET
    }

    /// Asks the resolver now, unless the stub has been settled.
    pub fn settle(&self) {
        if self.is_unsettled() {
            slot::resolve(self.filled_slot());
        }
    }

    /// Has the calls of a lazy stub ask its resolver again.
    pub fn unsettle(&self) {
        self.point_at(self.address + RESOLVING_OFFSET);
    }

    /// Any thread may be calling it meanwhile.
    pub fn point_at(&self, target: u64) {
        self.filled_slot().point_at(target);
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.point_at(0);
        // SAFETY: the slot is filled, and the stub's owner has seen to it that no call is in it.
        unsafe { self.slot().drop_in_place() };
        let (free, blocks) = &mut *self.home.state.lock();
        free.push(self.address);
        if free.len() * STUB_SIZE == blocks.len() * block_size() as usize {
            (*free, *blocks) = (Vec::new(), Vec::new());
        }
    }
}
