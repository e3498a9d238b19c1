//! Limits this process's memory and CPU time while LLVM reads bitcode in it.
//!
//! One wrong bit can make the reader fill all memory or spin. Under a limit it gets a signal instead, and the crash
//! handler names the file.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::ClockId;
use parking_lot::Mutex;

use crate::jit::untrusted::Budget;

/// The soft and the hard limit that each resource had before.
static SAVED: Mutex<Vec<(Resource, u64, u64)>> = Mutex::new(Vec::new());

/// Sets the limits for a file of `size` bytes.
pub fn impose(size: usize) {
    let Budget { memory, seconds } = Budget::for_file(size);
    let used = ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(0, |time| time.tv_sec().cast_unsigned());
    // A limit on addresses would also shrink the ranges that the JIT reserves for good.
    for (resource, limit) in [(Resource::RLIMIT_DATA, memory), (Resource::RLIMIT_CPU, used + seconds)] {
        if let Ok((soft, hard)) = getrlimit(resource)
            && setrlimit(resource, soft.min(limit), hard).is_ok()
        {
            SAVED.lock().push((resource, soft, hard));
        }
    }
}

/// Puts the user's own limits back, unless that has been done.
pub fn lift() {
    for (resource, soft, hard) in SAVED.lock().drain(..) {
        // A soft limit may always rise to the hard one.
        let _ = setrlimit(resource, soft, hard);
    }
}
