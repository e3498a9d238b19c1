//! Does work that might crash in a forked child, and takes only its result.
//!
//! LLVM's bitcode reader trusts its input. One wrong bit can make it corrupt the heap or ask for all memory.

#![expect(unsafe_code, reason = "forks")]

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::arch::PAGE;
use crate::shared_library::file_in_memory;

/// What the child may use, beyond what it inherits: these, and more for each MiB of input.
const SECONDS: u64 = 20;
const SECONDS_PER_MIB: u64 = 2;
const MEMORY: u64 = 512 << 20;
const MEMORY_PER_MIB: u64 = 128 << 20;

/// What `work` returns in a copy of this process, given an input of `size` bytes, or `None` if it never does.
///
/// The copy has no other threads, so `work` must take no lock of ours.
pub fn in_child(size: usize, work: impl FnOnce() -> Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    let mebibytes = size as u64 >> 20;
    let pages = fs::read_to_string("/proc/self/statm").ok().and_then(|it| it.split(' ').next()?.parse::<u64>().ok());
    let memory = pages.map_or(libc::RLIM_INFINITY, |pages| pages * PAGE + MEMORY + MEMORY_PER_MIB * mebibytes);

    // The answer is a file with its length in front. An exit status would not do, since the host may ignore SIGCHLD
    // or reap every child.
    let mut answer = file_in_memory("answer", &[])?;
    // SAFETY: the child never returns into the caller's code, and glibc keeps `malloc` usable in it.
    unsafe {
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                confine(memory, SECONDS + SECONDS_PER_MIB * mebibytes);
                if let Ok(bytes) = catch_unwind(AssertUnwindSafe(work)) {
                    let _ = answer.write_all(&bytes.len().to_ne_bytes()).and_then(|()| answer.write_all(&bytes));
                }
                libc::_exit(0)
            }
            child => {
                let interrupted = || io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
                while libc::waitpid(child, ptr::null_mut(), 0) < 0 && interrupted() {}
            }
        }
    }
    let mut bytes = Vec::new();
    answer.rewind()?;
    answer.read_to_end(&mut bytes)?;
    let whole = bytes.split_first_chunk().filter(|(length, rest)| usize::from_ne_bytes(**length) == rest.len());
    Ok(whole.map(|(_, rest)| rest.to_vec()))
}

/// Makes the child die quietly and soon, if it is going to.
fn confine(memory: u64, seconds: u64) {
    // SAFETY: these calls change only this process's own settings, and it is about to end.
    unsafe {
        let mut nothing_blocked = std::mem::zeroed();
        libc::sigemptyset(&raw mut nothing_blocked);
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &raw const nothing_blocked, ptr::null_mut());
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: memory, rlim_max: memory });
        libc::close(libc::STDERR_FILENO);
        libc::alarm(seconds.try_into().unwrap_or(u32::MAX));
    }
}
