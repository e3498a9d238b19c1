//! Tries something in a forked child first, to learn whether it would crash us.
//!
//! LLVM's bitcode reader trusts its input. One wrong bit can make it read out of bounds or ask for all memory.

#![expect(unsafe_code, reason = "forks")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io, ptr};

/// What the child may use, beyond what it inherits: these, and more for each MiB of input.
const SECONDS: u64 = 20;
const SECONDS_PER_MIB: u64 = 2;
const MEMORY: u64 = 512 << 20;
const MEMORY_PER_MIB: u64 = 128 << 20;

/// Whether `work`, on an input of `size` bytes, returns in a copy of this process.
///
/// The copy has no other threads, so `work` must take no lock of ours.
pub(super) fn survives(size: usize, work: impl FnOnce()) -> io::Result<bool> {
    let mebibytes = size as u64 >> 20;
    let pages = fs::read_to_string("/proc/self/statm").ok().and_then(|it| it.split(' ').next()?.parse::<u64>().ok());
    let memory = pages.map_or(libc::RLIM_INFINITY, |pages| pages * 4096 + MEMORY + MEMORY_PER_MIB * mebibytes);

    // The answer comes through shared memory, since the host may ignore SIGCHLD or reap every child.
    // SAFETY: a new mapping is zeroed, which is a valid `AtomicBool`, and it is unmapped after its last use. The child
    // never returns into the caller's code, and glibc keeps `malloc` usable in it.
    unsafe {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        let page = libc::mmap(ptr::null_mut(), 1, protection, flags, -1, 0);
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let returned = &*page.cast::<AtomicBool>();
        let result = match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                confine(memory, SECONDS + SECONDS_PER_MIB * mebibytes);
                returned.store(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_ok(), Ordering::SeqCst);
                libc::_exit(0)
            }
            child => {
                let interrupted = || io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
                while libc::waitpid(child, ptr::null_mut(), 0) < 0 && interrupted() {}
                Ok(returned.load(Ordering::SeqCst))
            }
        };
        libc::munmap(page, 1);
        result
    }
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
