//! The one place where code is made known to perf, the unwinder, debuggers and `symbolize`.

#![expect(unsafe_code, reason = "hands tables to the unwinder")]

use std::borrow::Cow;
use std::ops::Range;

use super::Error;
use super::perf::{Code, Formats};
use crate::registry::{Native, Owner, Platform};
use crate::unwinder::{self, Tables};
use crate::{Registration, Registry, code_index, elf};

/// A description in the forms that its consumers read. perf's is made from the image and the tables.
pub struct Forms<'a> {
    pub owner: Owner<'a>,
    pub image: Vec<u8>,
    /// Sorted ranges that hold this code and no other.
    pub extents: &'a [Range<u64>],
    pub tables: Vec<Cow<'static, [u8]>>,
    pub perf: Formats,
}

/// Its parts are withdrawn in this order, so that the unwinder can pass any frame that a debugger shows.
pub struct Published<P: Platform = Native> {
    /// Unregistering its key hides the code from debuggers, and leaves the tables.
    pub registration: Registration<P>,
    tables: Tables,
}

impl Forms<'_> {
    /// # Safety
    ///
    /// Each table must be sound and terminated, must be true of code within one of the extents, and must outlive the
    /// result. For a jitdump, the image's functions within the extents must be readable.
    pub unsafe fn publish<P: Platform>(self, registry: &Registry<P>) -> Result<Published<P>, Error> {
        let Self { owner, image, extents, tables, perf } = self;
        if perf.map || perf.dump {
            let tables = tables.iter().map(|table| &**table).collect();
            // SAFETY: the caller guarantees that the functions can be read.
            unsafe { perf.describe(&Code { module: owner.module, image: &image, extents, tables }) }?;
        }
        // SAFETY: the caller vouches for the tables, and no other code lies within an extent.
        let tables = unsafe { Tables::register(registry.unwinder(), tables.into()) };
        if code_index::is_eager() {
            let mut functions = elf::functions(&image);
            functions.dedup_by_key(|(_, code)| super::extents::holding(extents, code));
            functions.iter().for_each(|(_, code)| unwinder::search_for(code.start));
        }
        Ok(Published { registration: registry.register_for(Some(owner), image.into())?, tables })
    }
}

impl<P: Platform> Published<P> {
    /// A handle whose key withdraws everything.
    pub fn into_registration(self) -> Registration<P> {
        self.registration.with_tables(self.tables)
    }
}
