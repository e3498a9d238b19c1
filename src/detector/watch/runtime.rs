//! What the watcher itself needs from a file: the dynamic linker's hook, and signs of LeakSanitizer.

use nix::unistd::Pid;

use crate::detector::symbolize::Binary;
use crate::detector::target::{Memory, Target};
use crate::detector::trace::Address;

/// Where `r_state` is in the dynamic linker's `r_debug`, and its values before libraries are added or removed.
const R_STATE_OFFSET: u64 = 24;
const RT_ADD: u8 = 1;
const RT_DELETE: u8 = 2;

/// Addresses are as the file counts them.
pub struct RuntimeSymbols {
    /// The dynamic linker calls this before and after it changes the set of libraries.
    pub loader_hook: Option<u64>,
    pub r_debug: Option<u64>,
    pub has_leak_sanitizer: bool,
}

impl RuntimeSymbols {
    pub fn of(binary: &Binary) -> Self {
        let loader_hook = binary.address_of("_dl_debug_state");
        Self {
            loader_hook,
            r_debug: loader_hook.and_then(|_| binary.address_of("_r_debug")),
            has_leak_sanitizer: binary.address_of("__lsan_do_leak_check").is_some(),
        }
    }
}

/// Why the dynamic linker has called its hook.
pub enum LoaderState {
    Adding,
    Deleting,
    /// The change is over. This is also assumed of a dynamic linker that has no `r_debug`.
    Consistent,
}

impl LoaderState {
    pub fn read(memory: &dyn Memory, r_debug: Option<Address>) -> Self {
        match r_debug.and_then(|r_debug| memory.byte(r_debug.offset(R_STATE_OFFSET))) {
            Some(RT_ADD) => Self::Adding,
            Some(RT_DELETE) => Self::Deleting,
            _ => Self::Consistent,
        }
    }
}

pub fn leak_checks_are_on(target: &dyn Target, tid: Pid) -> bool {
    let mut options = ["ASAN_OPTIONS", "LSAN_OPTIONS"].into_iter().filter_map(|name| target.variable(tid, name));
    !options.any(|options| options.contains("detect_leaks=0") || options.contains("detect_leaks=false"))
}
