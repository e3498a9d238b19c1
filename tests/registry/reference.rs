//! Runs operations on a registry and on the simplest thing that could stand for it, and compares every answer.
//!
//! The property test and the fuzz target both use this file.

use std::collections::HashSet;
use std::ops::Range;

use jitsan::registry::Freed;
use jitsan::{Key, KeyError, Registration, Registry, image};

#[derive(Default)]
struct Reference {
    issued: Vec<Key>,
    live: HashSet<Key>,
    /// Address-keyed loads that are owed a free, oldest first.
    owed: Vec<(u64, Key)>,
    /// The code of every address-keyed load.
    code: Vec<(Range<u64>, Key)>,
}

impl Reference {
    /// Returns the entries that the new one evicts.
    fn add(&mut self, key: Key, code: &Range<u64>) -> HashSet<Key> {
        assert!(!self.issued.contains(&key), "{key} was issued twice");
        let overlaps = |old: &Range<u64>| old.start.max(code.start) < old.end.min(code.end);
        let under = self.code.iter().filter(|(old, _)| overlaps(old)).map(|&(_, key)| key);
        let evicted = under.filter(|key| self.live.remove(key)).collect();
        self.issued.push(key);
        self.live.insert(key);
        evicted
    }

    fn unregister(&mut self, key: Key) -> Result<(), KeyError> {
        match (self.live.remove(&key), self.issued.contains(&key)) {
            (true, _) => Ok(()),
            (false, true) => Err(KeyError::Stale(key)),
            (false, false) => Err(KeyError::Foreign(key)),
        }
    }
}

/// Each three bytes are one operation. Addresses are few, so that they collide.
pub fn run(bytes: &[u8]) {
    let (registry, other) = (Registry::detached(), Registry::detached());
    let (mut reference, mut handles) = (Reference::default(), Vec::<Registration>::new());

    for &[operation, a, b] in bytes.as_chunks().0 {
        let address = u64::from(a % 4);
        let code = 0x1000 + u64::from(b % 32)..0x1000 + u64::from(b % 32 + b / 32);
        let some_key = reference.issued.get(usize::from(a) % reference.issued.len().max(1)).copied();
        match (operation % 8, some_key) {
            (0, _) => {
                handles.push(registry.register(image::for_function("f", code.clone())).unwrap());
                reference.add(handles.last().unwrap().key(), &code);
            }
            (1, _) if !handles.is_empty() => {
                let handle = handles.swap_remove(usize::from(a) % handles.len());
                if b % 4 == 0 {
                    let _ = handle.into_key();
                } else {
                    reference.live.remove(&handle.key());
                }
            }
            (2, Some(key)) => assert_eq!(registry.unregister(key), reference.unregister(key)),
            (3, Some(key)) => {
                let forged = Key::from_bits(key.to_bits() ^ 1 << (b % 64));
                assert_eq!(registry.unregister(forged), reference.unregister(forged));
            }
            (4, _) => {
                let foreign = other.register([]).unwrap();
                assert_eq!(registry.unregister(foreign.key()), Err(KeyError::Foreign(foreign.key())));
            }
            (5 | 6, _) => {
                let loaded = registry.notify_object_loaded(address, image::for_function("g", code.clone())).unwrap();
                assert_eq!(loaded.evicted.iter().copied().collect::<HashSet<_>>(), reference.add(loaded.key, &code));
                assert_eq!(loaded.reused, reference.owed.iter().rfind(|it| it.0 == address).map(|it| it.1));
                reference.owed.push((address, loaded.key));
                reference.code.push((code, loaded.key));
            }
            _ => {
                let oldest = reference.owed.iter().position(|it| it.0 == address).map(|at| reference.owed.remove(at).1);
                let freed =
                    |key| if reference.live.remove(&key) { Freed::Unregistered(key) } else { Freed::AlreadyGone(key) };
                assert_eq!(registry.notify_freeing_object(address).ok(), oldest.map(freed));
            }
        }
        assert_eq!((registry.verify(), registry.len()), (Ok(()), reference.live.len()));
    }
    for key in &reference.issued {
        assert_eq!(registry.contains(*key), reference.live.contains(key));
    }
}
