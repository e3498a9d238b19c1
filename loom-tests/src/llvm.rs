//! How LLVM 22 registers code, reduced to its locks and its stores.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use jitsan::model::{Code, Debugger};
use loom::sync::Mutex;
use loom::sync::atomic::{AtomicBool, AtomicUsize};

/// Entries are numbered from 1, and 0 is the null pointer.
type EntryNumber = usize;
const NULL: EntryNumber = 0;
const MOST_ENTRIES: usize = 3;

/// A word of the list. Each access is a step of its own, and none is reordered, so every failure that loom finds
/// happens on x86 too.
#[derive(Default)]
struct Word(AtomicUsize);

impl Word {
    /// A read-modify-write that changes nothing, because loom lets a plain load see older stores.
    fn get(&self) -> EntryNumber {
        self.0.fetch_add(0, SeqCst)
    }

    fn set(&self, value: EntryNumber) {
        self.0.swap(value, SeqCst);
    }
}

/// The one descriptor, with `GDBRegistrationListener` and `JITLoaderGDB` around it.
pub struct Llvm {
    debugger: Debugger,
    first: Word,
    relevant: Word,
    registering: AtomicBool,
    next: [Word; MOST_ENTRIES + 1],
    prev: [Word; MOST_ENTRIES + 1],
    /// The heap, which has a lock of its own that loom need not see.
    images: std::sync::Mutex<Vec<Vec<u8>>>,
    /// The listener's lock and its map from keys to entries. `None` once its static destructor has run.
    listener: Mutex<Option<BTreeMap<u64, EntryNumber>>>,
    loader_lock: Mutex<()>,
}

impl Llvm {
    /// An empty list.
    pub fn new(debugger: &Debugger) -> Self {
        Self {
            debugger: debugger.clone(),
            first: Word::default(),
            relevant: Word::default(),
            registering: AtomicBool::new(false),
            next: Default::default(),
            prev: Default::default(),
            images: vec![Vec::new()].into(),
            listener: Mutex::new(Some(BTreeMap::new())),
            loader_lock: Mutex::new(()),
        }
    }

    fn link(&self, code: &Code) -> EntryNumber {
        let mut images = self.images.lock().unwrap();
        images.push(code.image());
        let entry = images.len() - 1;
        drop(images);

        let next = self.first.get();
        self.debugger.note(format_args!("reads first_entry: {}", describe(next)));
        self.next[entry].set(next);
        if next != NULL {
            self.prev[next].set(entry);
        }
        self.first.set(entry);
        self.debugger.note(format_args!("sets first_entry to {}", describe(entry)));
        self.point_at(entry, true);
        entry
    }

    fn unlink(&self, entry: EntryNumber) {
        let (prev, next) = (self.prev[entry].get(), self.next[entry].get());
        if next != NULL {
            self.prev[next].set(prev);
        }
        if prev == NULL { &self.first } else { &self.next[prev] }.set(next);
        self.debugger.note(format_args!("unlinks {}", describe(entry)));
        self.point_at(entry, false);
    }

    fn point_at(&self, entry: EntryNumber, registering: bool) {
        self.registering.swap(registering, SeqCst);
        self.relevant.set(entry);
        self.debugger.note(format_args!("sets relevant_entry to {}", describe(entry)));
    }

    fn hook(&self) {
        let (entry, registering) = (self.relevant.get(), self.registering.fetch_or(false, SeqCst));
        let image = self.images.lock().unwrap()[entry].clone();
        if registering { self.debugger.registered(entry, &image) } else { self.debugger.unregistered(entry) }
    }

    fn with_listener(&self, call: &str, key: u64, work: impl FnOnce(&mut BTreeMap<u64, EntryNumber>)) {
        let mut listener = self.listener.lock().unwrap();
        self.debugger.note(format_args!("takes the listener's lock in {call}({key:#x})"));
        match listener.as_mut() {
            Some(map) => work(map),
            None => self.debugger.fail(format_args!("{call} ran on a listener that had been destroyed")),
        }
    }

    /// `GDBJITRegistrationListener::notifyObjectLoaded`.
    pub fn notify_object_loaded(&self, key: u64, code: &Code) {
        self.with_listener("notifyObjectLoaded", key, |map| {
            if map.contains_key(&key) {
                self.debugger.fail("LLVM aborts: \"Second attempt to perform debug registration\"");
            }
            map.insert(key, self.link(code));
            self.hook();
        });
    }

    /// `GDBJITRegistrationListener::notifyFreeingObject`.
    pub fn notify_freeing_object(&self, key: u64) {
        self.with_listener("notifyFreeingObject", key, |map| {
            if let Some(entry) = map.remove(&key) {
                self.unlink(entry);
                self.hook();
            }
        });
    }

    /// The listener's static destructor.
    pub fn destroy_listener(&self) {
        let mut listener = self.listener.lock().unwrap();
        self.debugger.note("runs the listener's static destructor");
        for entry in listener.take().into_iter().flat_map(BTreeMap::into_values) {
            self.unlink(entry);
            self.hook();
        }
    }

    /// `JITLoaderGDB`'s registration, which has a mutex of its own and calls the hook after releasing it.
    pub fn register_with_jitlink(&self, code: &Code) {
        let lock = self.loader_lock.lock().unwrap();
        self.debugger.note("takes JITLoaderGDB's lock");
        self.link(code);
        self.debugger.note("releases JITLoaderGDB's lock");
        drop(lock);
        self.hook();
    }

    /// Walks the list as an attaching debugger would, once the threads have finished.
    pub fn expect_entries(&self, expected: usize) {
        let follow = |entry: EntryNumber| Some(entry).filter(|&entry| entry != NULL);
        let walk = std::iter::successors(follow(self.first.get()), |&entry| follow(self.next[entry].get()));
        let found = walk.take(MOST_ENTRIES + 1).count();
        if found != expected {
            self.debugger.fail(format_args!("the list is corrupt: {found} of {expected} entries can be reached"));
        }
    }
}

fn describe(entry: EntryNumber) -> String {
    if entry == NULL { "null".to_owned() } else { format!("entry {entry}") }
}
