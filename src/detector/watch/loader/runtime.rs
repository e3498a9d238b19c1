//! What the watcher itself needs from a file: the dynamic linker's hook, and the ways to `exec` and to a second tracer.

use crate::detector::symbolize::Binary;

/// LeakSanitizer stops the other threads with ptrace, in these functions and at exit.
const LEAK_CHECKS: [&str; 2] = ["__lsan_do_leak_check", "__lsan_do_recoverable_leak_check"];

/// Addresses are as the file counts them.
pub struct RuntimeSymbols {
    /// The dynamic linker calls this before and after it changes the set of libraries.
    pub loader_hook: Option<u64>,
    pub r_debug: Option<u64>,
    pub is_c_library: bool,
    /// Only the C library has these three.
    pub execve: Option<u64>,
    pub exit: Option<u64>,
    pub ptrace: Option<u64>,
    pub leak_checks: Vec<u64>,
}

impl RuntimeSymbols {
    pub fn of(binary: &Binary) -> Self {
        let loader_hook = binary.address_of("_dl_debug_state");
        let is_c_library = binary.address_of("__libc_start_main").is_some();
        let in_c_library = |name| is_c_library.then(|| binary.address_of(name)).flatten();
        Self {
            loader_hook,
            r_debug: loader_hook.and_then(|_| binary.address_of("_r_debug")),
            is_c_library,
            execve: in_c_library("execve"),
            exit: in_c_library("exit"),
            ptrace: in_c_library("ptrace"),
            leak_checks: LEAK_CHECKS.into_iter().filter_map(|name| binary.address_of(name)).collect(),
        }
    }
}
