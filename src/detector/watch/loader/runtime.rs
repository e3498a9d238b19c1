//! What the watcher itself needs from a file: the dynamic linker's hook, `execve`, and signs of LeakSanitizer.

use nix::unistd::Pid;

use crate::detector::symbolize::Binary;
use crate::detector::target::Target;

/// Addresses are as the file counts them.
pub struct RuntimeSymbols {
    /// The dynamic linker calls this before and after it changes the set of libraries.
    pub loader_hook: Option<u64>,
    pub r_debug: Option<u64>,
    /// Only the C library has this.
    pub execve: Option<u64>,
    pub is_c_library: bool,
    pub has_leak_sanitizer: bool,
}

impl RuntimeSymbols {
    pub fn of(binary: &Binary) -> Self {
        let loader_hook = binary.address_of("_dl_debug_state");
        let is_c_library = binary.address_of("__libc_start_main").is_some();
        Self {
            execve: is_c_library.then(|| binary.address_of("execve")).flatten(),
            is_c_library,
            loader_hook,
            r_debug: loader_hook.and_then(|_| binary.address_of("_r_debug")),
            has_leak_sanitizer: binary.address_of("__lsan_do_leak_check").is_some(),
        }
    }
}

pub fn leak_checks_are_on(target: &dyn Target, tid: Pid) -> bool {
    let mut options = ["ASAN_OPTIONS", "LSAN_OPTIONS"].into_iter().filter_map(|name| target.variable(tid, name));
    !options.any(|options| options.contains("detect_leaks=0") || options.contains("detect_leaks=false"))
}
