//! The linked list that debuggers read, laid out as they expect it.

#![expect(unsafe_code, reason = "debuggers follow raw pointers, and a shared list holds other JITs' entries")]

use std::collections::HashSet;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering, compiler_fence};

use crate::sync::{Field, Native, Platform};

/// The values of `action_flag` that ask a debugger to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Register = 1,
    Unregister = 2,
}

/// `struct jit_code_entry`.
#[repr(C)]
pub struct JitCodeEntry<P: Platform> {
    next: P::Field<*const Self>,
    prev: P::Field<*const Self>,
    image: *const u8,
    size: usize,
}

/// `struct jit_descriptor`.
#[repr(C)]
pub struct Descriptor<P: Platform> {
    version: u32,
    action: P::Field<u32>,
    relevant: P::Field<*const JitCodeEntry<P>>,
    first: P::Field<*const JitCodeEntry<P>>,
}

// SAFETY: the pointers lead to entries, which belong to no thread.
unsafe impl<P: Platform> Send for Descriptor<P> {}

impl<P: Platform> Descriptor<P> {
    pub fn new() -> Self {
        Self { version: 1, action: Field::new(0), relevant: Field::new(ptr::null()), first: Field::new(ptr::null()) }
    }
}

/// A descriptor, and the way to whoever reads it.
pub trait Port<P: Platform>: Send {
    fn descriptor(&self) -> &Descriptor<P>;

    /// Calls the hook.
    fn notify(&self, at_hook: AtHook<'_, P>);

    /// Whether gdb has a breakpoint in the hook.
    fn is_watched_by_gdb(&self) -> bool {
        false
    }
}

/// A descriptor at the moment of the hook, when its relevant entry is known to be alive.
pub struct AtHook<'a, P: Platform>(pub(super) &'a Descriptor<P>);

impl AtHook<'_, Native> {
    /// Puts the action and the relevant entry into another JIT's descriptor, and leaves its list alone.
    ///
    /// That JIT may be storing to the same two words. Only debuggers read them, so the worst outcome is that one
    /// announcement is lost.
    ///
    /// # Safety
    ///
    /// `other` points to a descriptor.
    pub unsafe fn repeat_in(&self, other: NonNull<Descriptor<Native>>) {
        // SAFETY: both are aligned words in that descriptor, and a `Cell` is laid out as its contents are.
        unsafe {
            AtomicU32::from_ptr((&raw mut (*other.as_ptr()).action).cast())
                .store(self.0.action.get(), Ordering::Relaxed);
            let relevant = self.0.relevant.get().cast_mut();
            AtomicPtr::from_ptr((&raw mut (*other.as_ptr()).relevant).cast()).store(relevant, Ordering::Relaxed);
        }
    }
}

impl<P: Platform> AtHook<'_, P> {
    /// The relevant entry's image.
    pub fn image(&self) -> &[u8] {
        let entry = self.0.relevant.get();
        // SAFETY: `EntryList::announce` has just set `relevant` to a node that it borrows for as long as we live.
        unsafe { std::slice::from_raw_parts((*entry).image, (*entry).size) }
    }
}

#[cfg(feature = "loom")]
impl<P: Platform> AtHook<'_, P> {
    /// What a debugger reads here: whether to register, the relevant entry's address, and its image.
    pub fn read(&self) -> (bool, usize, &[u8]) {
        (self.0.action.get() == Action::Register as u32, self.0.relevant.get().addr(), self.image())
    }

    /// Walks the list as a debugger that attaches now would.
    pub fn walk(&self) -> Result<HashSet<usize>, ListError> {
        walk(self.0)
    }
}

/// An entry that is in a list, with its image. Only [`EntryList::remove`] frees them, so a lost node leaks but never
/// dangles.
pub struct Node<P: Platform>(NonNull<JitCodeEntry<P>>);

// SAFETY: a node owns its entry and its image, and the links are only touched through the list.
unsafe impl<P: Platform> Send for Node<P> {}

impl<P: Platform> Node<P> {
    fn entry(&self) -> &JitCodeEntry<P> {
        // SAFETY: the entry lives until `EntryList::remove` consumes this node.
        unsafe { self.0.as_ref() }
    }

    pub fn image(&self) -> &[u8] {
        // SAFETY: the image lives as long as the entry, and nothing writes to it.
        unsafe { std::slice::from_raw_parts(self.entry().image, self.entry().size) }
    }

    pub fn address(&self) -> usize {
        self.0.addr().get()
    }
}

/// The list behind one descriptor. Every entry that can be reached from the descriptor is alive.
pub struct EntryList<P: Platform>(Box<dyn Port<P>>);

impl<P: Platform> EntryList<P> {
    pub fn new(port: impl Port<P> + 'static) -> Self {
        Self(Box::new(port))
    }

    /// Puts an image at the head of the list and tells the debugger.
    pub fn insert(&mut self, image: Box<[u8]>) -> Node<P> {
        let descriptor = self.0.descriptor();
        let (size, next) = (image.len(), descriptor.first.get());
        let image = Box::into_raw(image).cast_const().cast();
        let entry = JitCodeEntry { next: Field::new(next), prev: Field::new(ptr::null()), image, size };
        let node = Node(NonNull::from(Box::leak(Box::new(entry))));
        // SAFETY: listed entries are alive.
        if let Some(next) = unsafe { next.as_ref() } {
            next.prev.set(node.0.as_ptr());
        }
        // Whoever attaches between two of these stores must never reach an entry that is not yet filled in.
        compiler_fence(Ordering::Release);
        descriptor.first.set(node.0.as_ptr());
        self.announce(Action::Register, &node);
        node
    }

    /// Takes out a node that this list's `insert` returned, tells the debugger, and gives the image back.
    pub fn remove(&mut self, node: Node<P>) -> Box<[u8]> {
        let image = self.unlink(node);
        // gdb looks at its breakpoints again only when code is registered. Until then it believes that one in the code
        // that has just gone is still in place, and would not plant it in new code at the same address.
        if self.0.is_watched_by_gdb() {
            let nothing = self.insert(crate::image::for_function("jitsan_nothing", 0..0).into());
            self.unlink(nothing);
        }
        image
    }

    fn unlink(&mut self, node: Node<P>) -> Box<[u8]> {
        let (prev, next) = (node.entry().prev.get(), node.entry().next.get());
        // SAFETY: the neighbours of a listed entry are listed, so alive.
        match unsafe { prev.as_ref() } {
            Some(prev) => prev.next.set(next),
            None => self.0.descriptor().first.set(next),
        }
        // SAFETY: the neighbours of a listed entry are listed, so alive.
        if let Some(next) = unsafe { next.as_ref() } {
            next.prev.set(prev);
        }
        // lldb knows an entry by its image's address, so both stay intact until the hook has returned.
        self.announce(Action::Unregister, &node);
        // SAFETY: `insert` made both from boxes, and nothing in the list leads to them any more.
        unsafe {
            let entry = Box::from_raw(node.0.as_ptr());
            Box::from_raw(ptr::slice_from_raw_parts_mut(entry.image.cast_mut(), entry.size))
        }
    }

    fn announce(&self, action: Action, node: &Node<P>) {
        let descriptor = self.0.descriptor();
        descriptor.relevant.set(node.0.as_ptr());
        descriptor.action.set(action as u32);
        self.0.notify(AtHook(descriptor));
    }

    /// The addresses of the entries that a debugger would find on attaching.
    pub fn walk(&self) -> Result<HashSet<usize>, ListError> {
        walk(self.0.descriptor())
    }
}

fn walk<P: Platform>(descriptor: &Descriptor<P>) -> Result<HashSet<usize>, ListError> {
    let mut seen = HashSet::new();
    let (mut prev, mut current) = (ptr::null(), descriptor.first.get());
    // SAFETY: listed entries are alive.
    while let Some(entry) = unsafe { current.as_ref() } {
        // This ends a cycle too: the second visit to an entry comes from another predecessor.
        if entry.prev.get() != prev {
            return Err(ListError::WrongBackLink { position: seen.len() });
        }
        seen.insert(current.addr());
        (prev, current) = (current, entry.next.get());
    }
    Ok(seen)
}

/// What [`Registry::verify`](super::Registry::verify) found wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ListError {
    /// An entry does not point back to the one before it.
    #[error("entry {position} of the list does not point back to its predecessor")]
    WrongBackLink {
        /// The entry's place in the list, from 0.
        position: usize,
    },
    /// A registered entry cannot be reached from the descriptor.
    #[error("key {0} is registered but its entry is not in the list")]
    Lost(super::Key),
}
