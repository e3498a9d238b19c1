//! Finds code that has been replaced, which tells two functions in one place from two names of one function.

use std::collections::HashMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::detector::target::Memory;
use crate::detector::trace::Address;

/// No more than this many pieces are remembered, each by no more than so many bytes.
const PIECES: usize = 4096;
const BYTES: u64 = 256;

#[derive(Default)]
pub struct Rewrites(HashMap<Address, (u64, u64)>);

impl Rewrites {
    pub fn remember(&mut self, code: &Range<Address>, memory: &dyn Memory) {
        let length = (code.end.0 - code.start.0).min(BYTES);
        if self.0.len() < PIECES
            && !self.0.contains_key(&code.start)
            && let Some(bytes) = memory.bytes(code.start, length).filter(|bytes| bytes.iter().any(|&byte| byte != 0))
        {
            self.0.insert(code.start, (length, xxh3_64(&bytes)));
        }
    }

    /// Where the pieces start that have changed, or are gone.
    pub fn find(&self, memory: &dyn Memory) -> Vec<Address> {
        let has_changed = |at, length, hash| memory.bytes(at, length).is_none_or(|bytes| xxh3_64(&bytes) != hash);
        self.0.iter().filter(|&(&at, &(length, hash))| has_changed(at, length, hash)).map(|(&at, _)| at).collect()
    }
}
