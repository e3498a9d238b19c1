//! How much of the address space the JIT, and its children, may take.

use std::fs;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::arch::page_size;

/// Under `ulimit -v`, addresses count as memory does, so one reservation takes at most this part of the limit.
const SHARE_DIVISOR: u64 = 32;

/// As much of `wanted` as the process can spare, in whole pages.
pub fn affordable(wanted: u64) -> u64 {
    let limit = getrlimit(Resource::RLIMIT_AS).map_or(u64::MAX, |(soft, _)| soft);
    wanted.min(limit / SHARE_DIVISOR).next_multiple_of(page_size())
}

/// How much is mapped now. Without `/proc`, it is taken to be everything.
pub fn in_use() -> u64 {
    let pages = fs::read_to_string("/proc/self/statm").ok().and_then(|it| it.split(' ').next()?.parse::<u64>().ok());
    pages.map_or(u64::MAX, |pages| pages * page_size())
}

/// For a child that may well crash: it can map `total` bytes at most, and leaves no core file.
pub fn confine(total: u64) {
    // Either fails only if the limit is lower already.
    let _ = setrlimit(Resource::RLIMIT_AS, total, total);
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
}
