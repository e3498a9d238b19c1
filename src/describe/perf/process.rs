//! What all the JITs of a process share of its profile. A forked child starts one of its own.

#![expect(unsafe_code, reason = "keeps its state behind a raw pointer, which a fork cannot leave locked")]

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::quality::FixedState;

use super::dump::Dump;

/// The names that stand for the layer's own code, in whichever module.
const OWN_PREFIX: &str = "jitsan_";

#[derive(Default)]
pub struct Profile {
    pub dump: Dump,
    /// The module that has first had each function's name, both by their hashes.
    owners: HashMap<u64, u64>,
}

/// With the id of its process. It is never freed, and a child never touches its parent's lock.
static CURRENT: AtomicPtr<(u32, Mutex<Profile>)> = AtomicPtr::new(ptr::null_mut());

impl Profile {
    pub fn lock() -> MutexGuard<'static, Self> {
        let process = std::process::id();
        loop {
            let current = CURRENT.load(Ordering::Acquire);
            // SAFETY: the pointer is null, or has come from a box that is never freed.
            if let Some((_, profile)) = unsafe { current.as_ref() }.filter(|(owner, _)| *owner == process) {
                return profile.lock().unwrap_or_else(PoisonError::into_inner);
            }
            // Of several threads, one wins, and the others each leak an empty profile.
            let new = Box::leak(Box::new((process, Mutex::default())));
            let _ = CURRENT.compare_exchange(current, new, Ordering::Release, Ordering::Relaxed);
        }
    }

    /// A name that another module has had gets this module's as a suffix, in the form of a compiler's clone.
    pub fn name(&mut self, function: &[u8], module: &str) -> String {
        let hash = |bytes: &[u8]| FixedState::default().hash_one(bytes);
        let (name, own) = (String::from_utf8_lossy(function).replace('\n', " "), hash(module.as_bytes()));
        if name.starts_with(OWN_PREFIX) || *self.owners.entry(hash(function)).or_insert(own) == own {
            return name;
        }
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' };
        format!("{name}.{}", String::from_iter(module.rsplit('/').next().unwrap_or(module).chars().map(plain)))
    }
}
