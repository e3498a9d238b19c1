//! The functions of one file that give memory back.

use std::ops::Range;

use super::calls::CallFunction;
use crate::detector::arch::{self, Destination};
use crate::detector::symbolize::Binary;

/// What a function does to the block that is its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Frees,
    /// Its second argument is the new size, and it returns the block's new place.
    Resizes,
    /// The same, with the size in some other form.
    ResizesArray,
    Unmaps,
}

/// Who knows the size of that block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Nobody,
    /// It is the second argument.
    Caller,
    /// The function at this address gives it.
    Allocator(u64),
}

/// The prefixes that allocators are built with, each with its name for `malloc_usable_size`. The third is what Rust's
/// jemalloc crates use.
const ALLOCATORS: [(&str, &str); 5] = [
    ("", "malloc_usable_size"),
    ("je_", "je_malloc_usable_size"),
    ("_rjem_", "_rjem_malloc_usable_size"),
    ("mi_", "mi_usable_size"),
    ("tc_", "tc_malloc_size"),
];

/// A sanitizer ends the program if it is asked for the size of a block that is not its own, so this is asked first.
const SANITIZER_OWNS: &str = "__sanitizer_get_ownership";

/// glibc, jemalloc, mimalloc, tcmalloc and the sanitizers, by a function of each. These can be asked for a size
/// by any thread that is not ending. In a wrapper, `malloc_usable_size` may be a stub, or may itself call `free`.
const KNOWN_ALLOCATORS: [&str; 5] = ["__libc_malloc", "mallctl", "mi_malloc", "tc_malloc", SANITIZER_OWNS];

/// An allocator's functions, less its prefix. Its others end in one of these.
const FUNCTIONS: [(&str, Effect); 9] = [
    ("free", Effect::Frees),
    ("free_sized", Effect::Frees),
    ("free_aligned_sized", Effect::Frees),
    ("free_aligned", Effect::Frees),
    ("dallocx", Effect::Frees),
    ("sdallocx", Effect::Frees),
    ("realloc", Effect::Resizes),
    ("rallocx", Effect::Resizes),
    ("reallocarray", Effect::ResizesArray),
];

/// The parameters that an `operator delete` may have after the block, mangled. `m` is the size.
const DELETE_PARAMETERS: [&str; 6] =
    ["", "m", "RKSt9nothrow_t", "St11align_val_t", "mSt11align_val_t", "St11align_val_tRKSt9nothrow_t"];

/// jemalloc's `operator new` has this helper, so the `operator delete`s beside it are jemalloc's too.
const JEMALLOCS_NEW: &str = "_ZL9handleOOMmb";

pub struct FreeFunction {
    pub name: String,
    pub code: Range<u64>,
    pub effect: Effect,
    pub size: Size,
}

/// Addresses are as the file counts them.
#[derive(Default)]
pub struct FreeFunctions {
    pub all: Vec<FreeFunction>,
    pub calls: Vec<CallFunction>,
    /// glibc's function that frees the thread-local storage of dead threads.
    pub frees_dead_threads: Option<Range<u64>>,
    pub is_owned: Option<u64>,
    /// The words through which the file calls `free` and the `operator delete`s, wherever those are defined.
    imports: Vec<u64>,
    /// The functions that only jump to one that is filtered.
    forwarders: Vec<u64>,
}

impl FreeFunctions {
    pub fn of(binary: &Binary) -> Self {
        let frees_dead_threads = binary.function("_dl_deallocate_tls");
        let mut found = Self { calls: CallFunction::all_in(binary), frees_dead_threads, ..Self::default() };
        for (prefix, size_of) in ALLOCATORS {
            if ["free", "malloc"].iter().all(|name| binary.function(&format!("{prefix}{name}")).is_some()) {
                let is_known =
                    !prefix.is_empty() || KNOWN_ALLOCATORS.iter().any(|name| binary.function(name).is_some());
                let is_safe = |code: &Range<u64>| is_known || arch::is_leaf(binary.code(code), code.start);
                let size =
                    binary.function(size_of).filter(is_safe).map_or(Size::Nobody, |it| Size::Allocator(it.start));
                FUNCTIONS.iter().for_each(|&(name, effect)| found.add(binary, format!("{prefix}{name}"), effect, size));
            }
        }
        if !found.all.is_empty() {
            found.is_owned = binary.function(SANITIZER_OWNS).map(|code| code.start);
        }
        if ["_ZdlPv", "_ZdlPvm"].iter().any(|name| binary.function(name).is_some()) {
            found.add_deletes(binary);
        }
        found.add(binary, "munmap".to_owned(), Effect::Unmaps, Size::Caller);
        found
    }

    fn add_deletes(&mut self, binary: &Binary) {
        // A program's own `operator delete` may be given blocks that the allocator beside it has never seen.
        let is_jemallocs = binary.function(JEMALLOCS_NEW).is_some() || binary.module.name().starts_with("libjemalloc");
        let is_alias = |name| binary.function(name).is_some_and(|own| Some(own) == binary.function("_ZdlPv"));
        let is_allocators = is_jemallocs || is_alias("tc_delete") || is_alias("mi_free") || self.is_owned.is_some();
        let unsized_delete = self.all.first().filter(|_| is_allocators).map_or(Size::Nobody, |free| free.size);
        let deletes = DELETE_PARAMETERS.map(|parameters| {
            let size = if parameters.starts_with('m') { Size::Caller } else { unsized_delete };
            ["_ZdlPv", "_ZdaPv"].map(|name| ([name, parameters].concat(), size))
        });
        let names = deletes.as_flattened().iter().map(|(name, _)| name.as_str()).chain(["free"]);
        self.imports = names.filter_map(|name| binary.import_slot(name)).collect();
        deletes.into_iter().flatten().for_each(|(name, size)| self.add(binary, name, Effect::Frees, size));
    }

    /// Leaves out a function that is another name for one that is here, or that only jumps to such a one.
    fn add(&mut self, binary: &Binary, name: String, effect: Effect, size: Size) {
        let Some(code) = binary.function(&name) else { return };
        let forward = binary.bytes_at(code.start).and_then(|bytes| arch::forwards_to(bytes, code.start));
        if forward.is_some_and(|to| self.is_filtered(binary, to)) {
            self.forwarders.push(code.start);
        } else if !self.is_filtered(binary, Destination::Direct(code.start)) {
            self.all.push(FreeFunction { name, code, effect, size });
        }
    }

    /// Whether a call or a jump leads to one of these functions, or to one like them in any file.
    fn is_filtered(&self, binary: &Binary, to: Destination) -> bool {
        let mut own = self.all.iter().map(|known| &known.code.start).chain(&self.forwarders);
        own.any(|&start| to == Destination::Direct(start))
            || binary.slot_behind(to).is_some_and(|slot| self.imports.contains(&slot))
    }

    /// Whether `function` calls another that is filtered, as a wrapper does.
    pub fn hands_on(&self, binary: &Binary, function: &FreeFunction) -> bool {
        let mut destinations = arch::destinations(binary.code(&function.code), function.code.start);
        destinations.any(|to| to != Destination::Direct(function.code.start) && self.is_filtered(binary, to))
    }
}
