//! loom models of what only the process's own registry does: its first use, forks, and debuggers' habits.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use loom::sync::{Arc, Mutex};
use loom::thread;

use super::Registry;
use super::first_use::{Holder, LazyState};
use super::list::{AtHook, Descriptor, EntryList};
use super::placement::Placement;
use super::port::{Pair, Pairs};
use super::state::State;
use super::tracer::Tracer;
use crate::model::{Debugger, Loom};
use crate::sync::{Flag, Lock};

/// A pair whose hook tells the debugger, if one is watching it.
struct ModelPair {
    descriptor: Descriptor<Loom>,
    watched: Option<(Tracer, Debugger)>,
}

impl ModelPair {
    fn new(watched: Option<(Tracer, &Debugger)>) -> Self {
        Self { descriptor: Descriptor::new(), watched: watched.map(|(kind, debugger)| (kind, debugger.clone())) }
    }
}

impl Pair<Loom> for ModelPair {
    fn descriptor(&self) -> &Descriptor<Loom> {
        &self.descriptor
    }

    fn call_hook(&self, at_hook: &AtHook<'_, Loom>) {
        match (&self.watched, at_hook.read()) {
            (Some((_, debugger)), (true, entry, image)) => debugger.registered(entry, image),
            (Some((_, debugger)), (false, entry, _)) => debugger.unregistered(entry),
            (None, _) => {}
        }
    }

    fn repeat(&self, at_hook: &AtHook<'_, Loom>) {
        self.call_hook(at_hook);
    }

    fn watcher(&self) -> Option<Tracer> {
        self.watched.as_ref().map(|&(kind, _)| kind)
    }
}

#[test]
fn each_debugger_hears_of_each_change_once_whichever_pair_it_watches() {
    let (gdb, lldb) = (Some(Tracer::Gdb), Some(Tracer::Lldb));
    for (own, rival) in [(gdb, gdb), (None, gdb), (gdb, None), (None, lldb), (lldb, None)] {
        loom::model(move || {
            let debugger = Debugger::new();
            let pair = |kind: Option<Tracer>| ModelPair::new(kind.map(|kind| (kind, &debugger)));
            let registry = Registry::with_port(Pairs { own: pair(own), rival: Some(pair(rival)) }, None);
            let old = debugger.map_code("old");
            let registration = registry.register(old.image()).unwrap();
            let other = thread::spawn(move || drop((registration, old)));
            let new = debugger.map_code("new");
            let _registration = registry.register(new.image()).unwrap();
            new.run();
            other.join().unwrap();
            assert_eq!((debugger.verify(), debugger.known()), (Ok(()), vec!["new".to_owned()]));
        });
    }
}

/// A process before the first use of its registry.
struct Process {
    registry: LazyState<Loom>,
    loader_lock: Mutex<()>,
    libraries_loaded: AtomicUsize,
    libraries_kept: AtomicUsize,
}

impl Holder for &Process {
    fn keep(self) {
        self.libraries_kept.fetch_add(1, Relaxed);
    }

    fn discard(self) {
        self.libraries_loaded.fetch_sub(1, Relaxed);
    }
}

fn new_list() -> EntryList<Loom> {
    EntryList::new(Pairs { own: ModelPair::new(None), rival: None })
}

impl Process {
    fn new() -> Arc<Self> {
        let registry = LazyState { state: Lock::new(State::new(None)), is_placed: Default::default() };
        let (loader_lock, libraries_loaded, libraries_kept) = Default::default();
        Arc::new(Self { registry, loader_lock, libraries_loaded, libraries_kept })
    }

    /// The dynamic linker's lock is recursive, so a constructor need not take it again.
    fn register(&self, is_in_a_constructor: bool) {
        let _constructing = is_in_a_constructor.then(|| self.loader_lock.lock());
        let state = self.registry.get(|| {
            let _loading = (!is_in_a_constructor).then(|| self.loader_lock.lock());
            self.libraries_loaded.fetch_add(1, Relaxed);
            (new_list(), Placement::Private, self)
        });
        Lock::lock(state).insert(Box::new([]), None).unwrap();
    }

    fn spawn(this: &Arc<Self>, is_in_a_constructor: bool) -> thread::JoinHandle<()> {
        let process = Arc::clone(this);
        thread::spawn(move || process.register(is_in_a_constructor))
    }

    /// Asserts that the list holds this many entries and that no other library is left, and empties it.
    fn finish(&self, entries: usize) {
        let mut state = Lock::lock(&self.registry.state);
        let libraries = usize::from(state.placement() == Some(Placement::Private));
        assert_eq!((state.len(), state.verify()), (entries, Ok(())));
        assert!(libraries <= self.libraries_kept.load(Relaxed) && self.libraries_kept.load(Relaxed) <= 1);
        assert_eq!(self.libraries_loaded.load(Relaxed), self.libraries_kept.load(Relaxed));
        state.clear();
    }
}

#[test]
fn a_first_use_beside_a_constructors_leaves_one_list_and_cannot_deadlock() {
    loom::model(|| {
        let process = Process::new();
        let constructor = Process::spawn(&process, true);
        process.register(false);
        constructor.join().unwrap();
        process.finish(2);
    });
}

#[test]
fn sharing_beside_a_first_use_loses_no_entry() {
    loom::model(|| {
        let process = Process::new();
        let user = Process::spawn(&process, false);
        let shared = process.registry.share(new_list());
        user.join().unwrap();
        assert_eq!(shared.is_ok(), Lock::lock(&process.registry.state).placement() == Some(Placement::Shared));
        process.finish(1);
    });
}

#[test]
fn a_fork_beside_two_first_uses_copies_a_whole_registry_or_none() {
    loom::model(|| {
        let process = Process::new();
        let users = [false, true].map(|is_in_a_constructor| Process::spawn(&process, is_in_a_constructor));
        {
            // What is read here is what the child starts with.
            let mut copy = process.registry.before_fork();
            let is_placed = copy.placement().is_some();
            assert!(is_placed || !process.registry.is_placed.is_raised());
            assert_eq!(process.libraries_kept.load(Relaxed), usize::from(is_placed));
            assert!(!is_placed || copy.verify().is_ok());
        }
        users.into_iter().for_each(|user| user.join().unwrap());
        process.finish(2);
    });
}
