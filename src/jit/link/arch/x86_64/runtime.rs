//! What `__builtin_cpu_supports` and `target_clones` read. Only the compiler's static library defines it.

#![expect(unsafe_code, reason = "copies the compiler's variables")]

use std::sync::LazyLock;
use std::{mem, ptr};

use crate::arch::page_size;
use crate::jit::link::memory::AddressRegion;

/// The vendor, the type, the subtype and the first 32 features.
type Model = [u32; 4];
/// The features after those.
type Features = [u32; 3];

unsafe extern "C" {
    static mut __cpu_model: Model;
    static mut __cpu_features2: Features;
    fn __cpu_indicator_init();
}

/// The address of a copy of both variables. Code expects them within 2 GiB, and the executable is further away.
static COPY: LazyLock<Option<u64>> = LazyLock::new(|| {
    let pages = AddressRegion::NearLibraries.writable_pages(page_size()).ok()?;
    let start = pages.range().start;
    // SAFETY: the variables never change once they are filled in, and the page is new, writable and never freed.
    unsafe {
        __cpu_indicator_init();
        ptr::with_exposed_provenance_mut::<Model>(start as usize).write(__cpu_model);
        ptr::with_exposed_provenance_mut::<Features>(start as usize + size_of::<Model>()).write(__cpu_features2);
    }
    mem::forget(pages);
    Some(start)
});

pub fn find(name: &str) -> Option<u64> {
    match name {
        "__cpu_indicator_init" => Some(__cpu_indicator_init as *const () as u64),
        "__cpu_model" => *COPY,
        "__cpu_features2" => COPY.map(|start| start + size_of::<Model>() as u64),
        _ => None,
    }
}
