//! How much of the address space the JIT may set aside.

use nix::sys::resource::{Resource, getrlimit};

use crate::arch::PAGE;

/// Under `ulimit -v`, addresses count as memory does, so one reservation takes at most this part of the limit.
const SHARE_DIVISOR: u64 = 32;

/// As much of `wanted` as the process can spare, in whole pages.
pub fn affordable(wanted: u64) -> u64 {
    let limit = getrlimit(Resource::RLIMIT_AS).map_or(u64::MAX, |(soft, _)| soft);
    wanted.min(limit / SHARE_DIVISOR).next_multiple_of(PAGE)
}
