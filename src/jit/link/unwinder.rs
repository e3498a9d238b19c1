//! Tells the process's unwinder of a module's `.eh_frame`.

#![expect(unsafe_code, reason = "calls into libgcc")]

use std::ffi::c_void;
use std::ptr;

unsafe extern "C" {
    fn __register_frame(table: *const c_void);
    fn __deregister_frame(table: *const c_void);
}

/// Dropping it withdraws the table.
pub struct RegisteredTable(usize);

impl RegisteredTable {
    /// # Safety
    ///
    /// The table at `address` must be sound and terminated, and must stay as it is for as long as this lives.
    pub unsafe fn new(address: u64) -> Self {
        // SAFETY: the caller guarantees that the unwinder can read the table.
        unsafe { __register_frame(ptr::with_exposed_provenance(address as usize)) };
        Self(address as usize)
    }
}

impl Drop for RegisteredTable {
    fn drop(&mut self) {
        // SAFETY: the table is registered, and still in memory.
        unsafe { __deregister_frame(ptr::with_exposed_provenance(self.0)) };
    }
}
