//! The six faults, each modelled on LLVM and on jitsan's registry.

use std::sync::Arc;

use jitsan::Registry;
use jitsan::model::{Code, Debugger, Loom};
use loom::sync::Mutex;

use crate::Model;
use crate::llvm::Llvm;

/// One fault.
pub struct Scenario {
    /// Its name on the command line.
    pub name: &'static str,
    /// What the threads do.
    pub summary: &'static str,
    /// The model in which loom must find a violation.
    pub llvm: Model,
    /// Words from that violation.
    pub symptom: &'static str,
    /// The model in which it must find none.
    pub ours: Model,
}

const SECOND_ATTEMPT: &str = "Second attempt to perform debug registration";

/// Every scenario.
pub const SCENARIOS: [Scenario; 6] = [LATE_FREE, MISSING_FREE, REMOVED_TRACKER, TWO_LOCKS, UNLOCKED_HOOK, TEARDOWN];

/// Runs `work` for test A on a new thread and for test B on this one, and returns what they leave loaded.
fn both<S: Send + Sync + 'static, T: Send + 'static>(
    debugger: &Debugger,
    shared: &Arc<S>,
    work: fn(&Debugger, &S, &'static str) -> T,
) -> [T; 2] {
    let a = loom::thread::spawn({
        let (debugger, shared) = (debugger.clone(), Arc::clone(shared));
        move || work(&debugger, &shared, "A")
    });
    let b = work(debugger, shared, "B");
    [a.join().unwrap(), b]
}

/// LLVM's key is the address of the memory manager, which comes and goes with the code.
fn key_of(code: &Code) -> u64 {
    code.range().start
}

/// Checks that the registry and the debugger both hold just `count` entries.
pub fn expect_entries(debugger: &Debugger, registry: &Registry<Loom>, count: usize) {
    let held = (registry.verify(), registry.len(), debugger.known().len());
    if held != (Ok(()), count, count) {
        debugger.fail(format_args!("expected {count} entries; the list, registry and debugger have {held:?}"));
    }
}

/// The theory of the report that started this project.
pub const LATE_FREE: Scenario = Scenario {
    name: "late-free",
    summary: "a memory manager's address is reused before notifyFreeingObject",
    symptom: SECOND_ATTEMPT,
    llvm: |debugger| {
        both(debugger, &Arc::new(Llvm::new(debugger)), |debugger, llvm, name| {
            let code = debugger.map_code(name);
            let key = key_of(&code);
            llvm.notify_object_loaded(key, &code);
            code.run();
            drop(code);
            llvm.notify_freeing_object(key);
        });
    },
    ours: |debugger| {
        let registry = Arc::new(debugger.registry());
        both(debugger, &registry, |debugger, registry, name| {
            let code = debugger.map_code(name);
            let key = key_of(&code);
            registry.notify_object_loaded(key, code.image()).unwrap();
            code.run();
            drop(code);
            registry.notify_freeing_object(key).unwrap();
        });
        expect_entries(debugger, &registry, 0);
    },
};

/// What that report's backtrace shows.
pub const MISSING_FREE: Scenario = Scenario {
    name: "missing-free",
    summary: "the listener hears of every load and never of a free",
    symptom: SECOND_ATTEMPT,
    llvm: |debugger| {
        both(debugger, &Arc::new(Llvm::new(debugger)), |debugger, llvm, name| {
            let code = debugger.map_code(name);
            llvm.notify_object_loaded(key_of(&code), &code);
            code.run();
        });
    },
    ours: |debugger| {
        let registry = Arc::new(debugger.registry());
        let [a, b] = both(debugger, &registry, |debugger, registry, name| {
            let code = debugger.map_code(name);
            let loaded = registry.notify_object_loaded(key_of(&code), code.image()).unwrap();
            code.run();
            (key_of(&code), loaded.reused.is_some())
        });
        let reused = a.0 == b.0;
        if usize::from(a.1) + usize::from(b.1) != usize::from(reused) {
            debugger.fail("a reuse was not reported exactly once");
        }
        expect_entries(debugger, &registry, if reused { 1 } else { 2 });
    },
};

/// A resource tracker, which owns what is attached to it until it is removed.
struct Tracker<T>(Mutex<Option<Vec<T>>>);

impl<T> Tracker<T> {
    fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    fn attach(&self, debugger: &Debugger, resource: T) {
        match self.0.lock().unwrap().as_mut() {
            Some(attached) => attached.push(resource),
            None => debugger.note("finds the tracker gone, and drops the memory manager"),
        }
    }

    fn remove(&self, debugger: &Debugger) -> Vec<T> {
        let attached = self.0.lock().unwrap().take();
        debugger.note("removes the tracker");
        attached.unwrap_or_default()
    }
}

/// `RTDyldObjectLinkingLayer` notifies its listeners first, and attaches the memory manager afterwards.
pub const REMOVED_TRACKER: Scenario = Scenario {
    name: "removed-tracker",
    summary: "a tracker is removed between the load notice and the attach",
    symptom: SECOND_ATTEMPT,
    llvm: |debugger| {
        let shared = Arc::new((Llvm::new(debugger), Tracker::new()));
        both(debugger, &shared, |debugger, (llvm, tracker), name| {
            if name == "A" {
                let code = debugger.map_code(name);
                llvm.notify_object_loaded(key_of(&code), &code);
                tracker.attach(debugger, code);
            } else {
                tracker.remove(debugger).iter().for_each(|code| llvm.notify_freeing_object(key_of(code)));
            }
        });
        let next = debugger.map_code("the next test");
        shared.0.notify_object_loaded(key_of(&next), &next);
    },
    ours: |debugger| {
        let shared = Arc::new((debugger.registry(), Tracker::new()));
        both(debugger, &shared, |debugger, (registry, tracker), name| {
            if name == "A" {
                let code = debugger.map_code(name);
                tracker.attach(debugger, (registry.register(code.image()).unwrap(), code));
            } else {
                drop(tracker.remove(debugger));
            }
        });
        let next = debugger.map_code("the next test");
        let _registration = shared.0.register(next.image()).unwrap();
        next.run();
        expect_entries(debugger, &shared.0, 1);
    },
};

/// RuntimeDyld and JITLink in one process.
pub const TWO_LOCKS: Scenario = Scenario {
    name: "two-locks",
    summary: "the listener and JITLoaderGDB guard one list with two locks",
    symptom: "the list is corrupt",
    llvm: |debugger| {
        let llvm = Arc::new(Llvm::new(debugger));
        let _loaded = both(debugger, &llvm, |debugger, llvm, name| {
            let code = debugger.map_code(name);
            if name == "A" {
                llvm.notify_object_loaded(key_of(&code), &code)
            } else {
                llvm.register_with_jitlink(&code)
            }
            code
        });
        llvm.expect_entries(2);
    },
    ours: |debugger| {
        let registry = Arc::new(debugger.registry());
        let _loaded = both(debugger, &registry, |debugger, registry, name| {
            let code = debugger.map_code(name);
            let handle = if name == "A" {
                registry.notify_object_loaded(key_of(&code), code.image()).map(|_| None)
            } else {
                registry.register(code.image()).map(Some)
            };
            code.run();
            (handle.unwrap(), code)
        });
        expect_entries(debugger, &registry, 2);
    },
};

/// Two threads on JITLink.
pub const UNLOCKED_HOOK: Scenario = Scenario {
    name: "unlocked-hook",
    summary: "JITLoaderGDB calls the hook after unlocking",
    symptom: "announced twice",
    llvm: |debugger| {
        let _loaded = both(debugger, &Arc::new(Llvm::new(debugger)), |debugger, llvm, name| {
            let code = debugger.map_code(name);
            llvm.register_with_jitlink(&code);
            code
        });
    },
    ours: |debugger| {
        let registry = Arc::new(debugger.registry());
        let _loaded = both(debugger, &registry, |debugger, registry, name| {
            let code = debugger.map_code(name);
            let registration = registry.register(code.image()).unwrap();
            code.run();
            (registration, code)
        });
        expect_entries(debugger, &registry, 2);
    },
};

/// The main thread returns while a worker is still compiling.
pub const TEARDOWN: Scenario = Scenario {
    name: "teardown",
    summary: "the owner is torn down while another thread loads and frees",
    symptom: "had been destroyed",
    llvm: |debugger| {
        both(debugger, &Arc::new(Llvm::new(debugger)), |debugger, llvm, name| {
            if name == "A" {
                let code = debugger.map_code(name);
                llvm.notify_object_loaded(key_of(&code), &code);
                llvm.notify_freeing_object(key_of(&code));
            } else {
                llvm.destroy_listener();
            }
        });
    },
    ours: |debugger| {
        let registry = debugger.registry();
        let (own, leaked) = (debugger.map_code("B"), debugger.map_code("a leak"));
        let registration = registry.register(own.image()).unwrap();
        registry.notify_object_loaded(key_of(&leaked), leaked.image()).unwrap();
        let worker = loom::thread::spawn({
            let (debugger, registry) = (debugger.clone(), registry.clone());
            move || {
                let code = debugger.map_code("A");
                let registration = registry.register(code.image()).unwrap();
                drop(registry);
                code.run();
                drop(registration);
            }
        });
        drop((registry, registration, own));
        worker.join().unwrap();
        if !debugger.known().is_empty() {
            debugger.fail("entries outlived the registry");
        }
    },
};
