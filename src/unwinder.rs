//! Tells an unwinder of `.eh_frame` tables: the process's own, be it libgcc or LLVM's libunwind, or a modelled one.

#![expect(unsafe_code, reason = "calls into the unwinder")]

use std::borrow::Cow;
use std::ffi::c_void;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, ptr};

use once_cell::race::OnceBool;

use crate::shared_library;

unsafe extern "C" {
    fn __register_frame(table: *const u8);
    fn __deregister_frame(table: *const u8);
    fn _Unwind_Find_FDE(pc: *const c_void, bases: &mut [usize; 3]) -> *const c_void;
}

/// A registry holds one, and so has no auto trait that this lacks.
pub trait Unwinder: Send + Sync + RefUnwindSafe {
    /// # Safety
    ///
    /// The table must be sound and terminated, and must stay as it is until it has been deregistered.
    unsafe fn register(&self, table: &[u8]);

    /// # Safety
    ///
    /// The table must be registered.
    unsafe fn deregister(&self, table: &[u8]);
}

struct Process;

/// How many tables the process's unwinder has of ours.
static COUNT: AtomicUsize = AtomicUsize::new(0);

impl Unwinder for Process {
    unsafe fn register(&self, table: &[u8]) {
        // SAFETY: the caller guarantees that the unwinder can read the table.
        parts(table).iter().for_each(|part| unsafe { __register_frame(part.as_ptr()) });
        COUNT.fetch_add(1, Ordering::Relaxed);
    }

    unsafe fn deregister(&self, table: &[u8]) {
        // SAFETY: the caller guarantees that the same parts have been registered.
        parts(table).iter().for_each(|part| unsafe { __deregister_frame(part.as_ptr()) });
        COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

/// libgcc's `__register_frame` takes a whole table, and that of LLVM's libunwind takes one FDE.
fn parts(table: &[u8]) -> Vec<&[u8]> {
    // Unlike a `LazyLock`, this cannot be left locked by a fork.
    static TAKES_FDES: OnceBool = OnceBool::new();
    let takes_fdes = TAKES_FDES.get_or_init(|| {
        // SAFETY: the name is a C string.
        let only_in_llvms = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__unw_add_dynamic_fde".as_ptr()) };
        shared_library::are_in_one_file(only_in_llvms, __register_frame as *const _)
    });
    if !takes_fdes {
        return vec![table];
    }
    // A record starts with its length, which is 0 in a terminator, and then has an id, which is 0 in a CIE.
    let word = |record: &[u8], index: usize| record.as_chunks().0.get(index).map_or(0, |&it| u32::from_ne_bytes(it));
    let records = iter::successors(Some(table), |record| record.get(4 + word(record, 0) as usize..));
    records.take_while(|record| word(record, 0) != 0).filter(|record| word(record, 1) != 0).collect()
}

#[cfg(feature = "_jit")]
pub fn table_count() -> usize {
    COUNT.load(Ordering::Relaxed)
}

/// libgcc allocates an index for a table when it first searches it. This has it do so now, and not in a crash handler.
pub fn search_for(pc: u64) {
    // SAFETY: any address may be asked about, and `struct dwarf_eh_bases` is three words.
    unsafe { _Unwind_Find_FDE(ptr::without_provenance(pc as usize), &mut [0; 3]) };
}

/// Tables that are registered until this is dropped.
pub struct Tables {
    /// `None` stands for the process's own.
    unwinder: Option<Arc<dyn Unwinder>>,
    tables: Box<[Cow<'static, [u8]>]>,
}

impl Tables {
    /// # Safety
    ///
    /// Each table must be sound and terminated, and the addresses that one spans must hold no other table's code.
    pub unsafe fn register(unwinder: Option<Arc<dyn Unwinder>>, tables: Box<[Cow<'static, [u8]>]>) -> Self {
        for table in &tables {
            // SAFETY: the caller vouches for the table, and its bytes do not move when its owner does.
            unsafe { unwinder.as_deref().unwrap_or(&Process).register(table) };
        }
        Self { unwinder, tables }
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        for table in self.tables.iter().rev() {
            // SAFETY: `register` has registered it.
            unsafe { self.unwinder.as_deref().unwrap_or(&Process).deregister(table) };
        }
    }
}
