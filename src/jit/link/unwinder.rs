//! Tells the process's unwinder of a module's `.eh_frame`.

#![expect(unsafe_code, reason = "calls into libgcc")]

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

unsafe extern "C" {
    fn __register_frame(table: *const c_void);
    fn __deregister_frame(table: *const c_void);
}

static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Dropping it withdraws the table.
pub struct RegisteredTable(usize);

impl RegisteredTable {
    /// # Safety
    ///
    /// The table at `address` must be sound and terminated, and must stay as it is for as long as this lives.
    pub unsafe fn new(address: u64) -> Self {
        // SAFETY: the caller guarantees that the unwinder can read the table.
        unsafe { __register_frame(ptr::with_exposed_provenance(address as usize)) };
        COUNT.fetch_add(1, Ordering::Relaxed);
        Self(address as usize)
    }

    /// How many there are in the process.
    pub fn count() -> usize {
        COUNT.load(Ordering::Relaxed)
    }
}

impl Drop for RegisteredTable {
    fn drop(&mut self) {
        // SAFETY: the table is registered, and still in memory.
        unsafe { __deregister_frame(ptr::with_exposed_provenance(self.0)) };
        COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}
