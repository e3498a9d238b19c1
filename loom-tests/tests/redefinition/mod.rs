//! The shipped graph and retirement of versions, with a function being replaced under its callers.
//!
//! crossbeam's epochs have loom models of their own. Here they stand as what they promise: a ticket is due once the
//! calls that were pinned when it was made have returned.

#[expect(dead_code, reason = "a namespace uses the rest")]
#[path = "../../../src/jit/dylib/graph.rs"]
mod graph;
#[path = "../../../src/jit/dylib/swaps.rs"]
mod swaps;
mod tiers;
#[path = "../../../src/jit/dylib/versions.rs"]
mod versions;

use std::sync::Arc;

use loom::sync::Mutex;
use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use loom::thread;

use self::graph::{Graph, Id};
use self::versions::{Calls, Retired};

/// For each call that has been pinned, whether it has returned.
#[derive(Clone, Default)]
struct Pins(Arc<Mutex<Vec<bool>>>);

impl Pins {
    fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        let pin = {
            let mut pins = self.0.lock().unwrap();
            pins.push(false);
            pins.len() - 1
        };
        let result = call();
        self.0.lock().unwrap()[pin] = true;
        result
    }
}

impl Calls for Pins {
    /// How many calls had been pinned.
    type Ticket = usize;

    fn ticket(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    fn have_returned(&self, ticket: &usize) -> bool {
        self.0.lock().unwrap()[..*ticket].iter().all(|&has_returned| has_returned)
    }
}

/// The pieces of code. Each is a node of the graph, and has a place in `Namespace::is_freed`.
const STUB: usize = 0;
const OLD: usize = 1;
const NEW: usize = 2;

struct Namespace {
    state: Mutex<(Graph<usize>, Retired<Pins>)>,
    pins: Pins,
    /// Where the stub leads.
    slot: AtomicUsize,
    is_freed: [AtomicBool; 3],
    stub: Id,
    old: Id,
}

impl Namespace {
    /// The stub has two holds: the namespace's, and that of a function's handle.
    fn new() -> Arc<Self> {
        let (mut graph, pins) = (Graph::default(), Pins::default());
        let (stub, old) = (graph.insert(STUB), graph.insert(OLD));
        graph.add_use(stub, old);
        graph.add_use(old, stub);
        graph.release(old);
        graph.hold(stub);
        let state = Mutex::new((graph, Retired::new(pins.clone())));
        Arc::new(Self { state, pins, slot: AtomicUsize::new(OLD), is_freed: Default::default(), stub, old })
    }

    /// The version that has run, unless the call has met freed code.
    fn call(&self, is_pinned: bool) -> Option<usize> {
        let call = || {
            let version = self.slot.load(Ordering::Relaxed);
            [STUB, version].iter().all(|&code| !self.is_freed[code].load(Ordering::Relaxed)).then_some(version)
        };
        if is_pinned { self.pins.during(call) } else { call() }
    }

    fn free_garbage(&self, graph: &mut Graph<usize>, released: Vec<Id>) {
        released.iter().for_each(|&node| graph.release(node));
        graph
            .remove(&graph.garbage(released))
            .into_iter()
            .for_each(|code| self.is_freed[code].store(true, Ordering::Relaxed));
    }

    fn release(&self, node: Id) {
        self.free_garbage(&mut self.state.lock().unwrap().0, vec![node]);
    }

    fn replace(&self) {
        let (graph, retired) = &mut *self.state.lock().unwrap();
        let new = graph.insert(NEW);
        graph.add_use(new, self.stub);
        retired.replace(graph, self.stub, [self.old, new], || self.slot.store(NEW, Ordering::SeqCst));
        self.free_garbage(graph, vec![new]);
    }

    /// It says how many versions still wait.
    fn reclaim(&self) -> usize {
        let (graph, retired) = &mut *self.state.lock().unwrap();
        self.free_garbage(graph, retired.take_expired());
        retired.iter().len()
    }

    fn freed(&self) -> [bool; 3] {
        self.is_freed.each_ref().map(|is_freed| is_freed.load(Ordering::Relaxed))
    }

    fn spawn<T: 'static>(self: &Arc<Self>, work: fn(&Self) -> T) -> thread::JoinHandle<T> {
        let namespace = Arc::clone(self);
        thread::spawn(move || work(&namespace))
    }
}

#[test]
fn replace_against_call() {
    loom::model(|| {
        let namespace = Namespace::new();
        let caller = namespace.spawn(|namespace| [namespace.call(true), namespace.call(true)]);
        namespace.replace();
        namespace.reclaim();
        let [first, second] = caller.join().unwrap();
        assert!(first.is_some() && second.is_some(), "a call ran in a version that had been freed");
        assert!(first <= second, "a call went back to the old version");
        assert_eq!((namespace.reclaim(), namespace.freed()), (0, [false, true, false]));
    });
}

#[test]
fn replace_against_drop() {
    loom::model(|| {
        let namespace = Namespace::new();
        let holder = namespace.spawn(|namespace| (namespace.call(true), namespace.release(namespace.stub)).0);
        namespace.replace();
        namespace.release(namespace.stub);
        namespace.reclaim();
        assert!(holder.join().unwrap().is_some(), "a call ran in code that had been freed");
        assert_eq!((namespace.reclaim(), namespace.freed()), (0, [true; 3]));
    });
}

#[test]
fn replace_against_a_bare_pointer() {
    loom::model(|| {
        let namespace = Namespace::new();
        let caller = namespace.spawn(|namespace| {
            namespace.state.lock().unwrap().0.expose(namespace.stub);
            namespace.call(false)
        });
        namespace.replace();
        namespace.reclaim();
        assert!(caller.join().unwrap().is_some(), "a call ran in a version that had been freed");
    });
}
