//! Tells the process's unwinder of a module's `.eh_frame`.

#![expect(unsafe_code, reason = "calls into the unwinder")]

use std::ffi::c_void;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, ptr};

use crate::shared_library;

unsafe extern "C" {
    fn __register_frame(table: *const c_void);
    fn __deregister_frame(table: *const c_void);
}

static COUNT: AtomicUsize = AtomicUsize::new(0);

/// libgcc's `__register_frame` takes a whole table, and that of LLVM's libunwind takes one FDE.
static TAKES_FDES: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the name is a C string.
    let only_in_llvms = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__unw_add_dynamic_fde".as_ptr()) };
    shared_library::are_in_one_file(only_in_llvms, __register_frame as *const _)
});

/// Calls `tell` with each part of a table that the unwinder must be told of.
///
/// # Safety
///
/// The table must be sound and terminated, and `tell` must be safe to call with its parts.
unsafe fn for_each_part(table: usize, tell: unsafe extern "C" fn(*const c_void)) {
    // SAFETY: the caller guarantees that each record has a length and an id, and that a length of 0 follows the last.
    let word = |at: usize| unsafe { ptr::with_exposed_provenance::<u32>(at).read_unaligned() } as usize;
    // SAFETY: the caller guarantees that `tell` takes the parts.
    let tell = |part: usize| unsafe { tell(ptr::with_exposed_provenance(part)) };
    if !*TAKES_FDES {
        return tell(table);
    }
    let records = iter::successors(Some(table), |&record| Some(record + size_of::<u32>() + word(record)));
    // The id of a CIE is 0.
    records
        .take_while(|&record| word(record) != 0)
        .filter(|&record| word(record + size_of::<u32>()) != 0)
        .for_each(tell);
}

/// Dropping it withdraws the table.
pub struct RegisteredTable(usize);

impl RegisteredTable {
    /// # Safety
    ///
    /// The table at `address` must be sound and terminated, and must stay as it is for as long as this lives.
    pub unsafe fn new(address: u64) -> Self {
        // SAFETY: the caller guarantees that the unwinder can read the table.
        unsafe { for_each_part(address as usize, __register_frame) };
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
        unsafe { for_each_part(self.0, __deregister_frame) };
        COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}
