//! A value that is kept twice, so that a reader never waits for a writer, even for one that it has interrupted.
//!
//! Readers use one side while a writer changes the other. The writer then sends new readers there, waits for those
//! that remain to leave, and makes the same change to the side that they have left.

#![expect(unsafe_code, reason = "shares its two sides without a lock")]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::primitives::{AtomicUsize, UnsafeCell, pause};

/// The bit of `arrivals` that says which side readers use, and what each adds to the count above it.
const SIDE: usize = 1;
const READER: usize = 2;

pub struct LeftRight<T> {
    sides: [UnsafeCell<T>; 2],
    /// The side that readers use, and how many have come to it.
    arrivals: AtomicUsize,
    /// How many readers have left each side.
    departures: [AtomicUsize; 2],
}

// SAFETY: a side is shared among readers, or is the writer's alone.
unsafe impl<T: Send + Sync> Sync for LeftRight<T> {}

/// Counts a reader out, also if it panics.
struct ReaderGuard<'a>(&'a AtomicUsize);

impl Drop for ReaderGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(READER, Release);
    }
}

impl<T> LeftRight<T> {
    /// The sides must be equal, and the counters 0. The caller makes them, since loom's cannot be made in a constant.
    pub const fn new(sides: [UnsafeCell<T>; 2], arrivals: AtomicUsize, departures: [AtomicUsize; 2]) -> Self {
        Self { sides, arrivals, departures }
    }

    /// It takes no lock and does not allocate. Writers wait for as long as `read` runs.
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        let side = self.arrivals.fetch_add(READER, AcqRel) & SIDE;
        let _departure = ReaderGuard(&self.departures[side]);
        // SAFETY: no writer touches a side until every reader that has come to it has left.
        self.sides[side].with(|value| read(unsafe { &*value }))
    }

    /// Calls `change` for each side. When it returns, no reader is left that could see the value as it was.
    ///
    /// # Safety
    ///
    /// No other thread may be writing.
    pub unsafe fn write(&self, change: impl Fn(&mut T)) {
        let old = self.arrivals.load(Relaxed) & SIDE;
        // SAFETY: the last write has seen the readers out of this side, and none has been sent there since.
        self.sides[old ^ SIDE].with_mut(|value| change(unsafe { &mut *value }));
        let readers = self.arrivals.swap(old ^ SIDE, AcqRel) & !SIDE;
        while self.departures[old].load(Acquire) != readers {
            pause();
        }
        self.departures[old].store(0, Relaxed);
        // SAFETY: its readers have left, and new ones go to the other side.
        self.sides[old].with_mut(|value| change(unsafe { &mut *value }));
    }

    /// Counts every reader out.
    ///
    /// # Safety
    ///
    /// No reader or writer that is under way may ever go on, as in the child of a fork.
    pub unsafe fn forget_readers(&self) {
        let arrivals = self.arrivals.load(Relaxed);
        self.departures[arrivals & SIDE].store(arrivals & !SIDE, Relaxed);
    }
}
