//! The shipped rules for swapping in an optimised version, against a call, a drop and the user's own redefinitions.

use std::sync::Arc;

use loom::sync::Mutex;
use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use loom::thread;

use super::Pins;
use super::swaps::{Swaps, Version};
use super::versions::Retired;

/// The parts. The optimised caller holds a copy of the callee.
const CALLER: usize = 0;
const CALLEE: usize = 1;

/// Where the caller's stub may lead. The first two are code of the module's, and have a place in `Module::is_freed`.
const BASELINE: usize = 0;
const OPTIMISED: usize = 1;
const RESOLVER: usize = 2;
const USERS_OWN: usize = 3;

/// The swaps are `None` once the module has been dropped.
type State = (Option<Swaps<usize>>, Retired<Pins, usize>);

struct Module {
    state: Mutex<State>,
    pins: Pins,
    slot: AtomicUsize,
    is_freed: [AtomicBool; 2],
}

impl Module {
    /// Runs `other` while the background thread swaps the caller.
    fn against_swap<T>(other: impl FnOnce(&Self) -> T) -> (Arc<Self>, T) {
        let (mut swaps, pins) = (Swaps::default(), Pins::default());
        swaps.add(Version { part: CALLER, inlined: Vec::new(), code: BASELINE });
        let state = Mutex::new((Some(swaps), Retired::new(pins.clone())));
        let module = Arc::new(Self { state, pins, slot: AtomicUsize::new(BASELINE), is_freed: Default::default() });
        let shared = Arc::clone(&module);
        let background = thread::spawn(move || {
            shared.swap();
            shared.reclaim();
        });
        let result = other(&module);
        background.join().unwrap();
        module.reclaim();
        (module, result)
    }

    fn swap(&self) {
        let (swaps, retired) = &mut *self.state.lock().unwrap();
        let version = Version { part: CALLER, inlined: vec![CALLEE], code: OPTIMISED };
        let redirect = || self.slot.store(OPTIMISED, Ordering::SeqCst);
        if !swaps.as_mut().is_some_and(|swaps| swaps.swap(version, Some(retired), redirect)) {
            self.free(OPTIMISED);
        }
    }

    fn free(&self, code: usize) {
        assert!(!self.is_freed[code].swap(true, Ordering::Relaxed), "a version was freed twice");
    }

    fn reclaim(&self) {
        self.state.lock().unwrap().1.take_expired().into_iter().for_each(|code| self.free(code));
    }

    fn call(&self) -> usize {
        self.pins.during(|| {
            let code = self.slot.load(Ordering::Relaxed);
            assert!(!self.is_freed[code].load(Ordering::Relaxed), "a call ran in a version that had been freed");
            code
        })
    }

    fn redefine(&self, part: usize) {
        let swaps = &mut self.state.lock().unwrap().0;
        let callers = swaps.as_mut().unwrap().redefine(part);
        if part == CALLER {
            self.slot.store(USERS_OWN, Ordering::SeqCst);
        } else if callers.contains(&CALLER) {
            self.slot.store(RESOLVER, Ordering::SeqCst);
        }
    }

    fn freed(&self) -> [bool; 2] {
        self.is_freed.each_ref().map(|is_freed| is_freed.load(Ordering::Relaxed))
    }
}

#[test]
fn swap_against_call() {
    loom::model(|| {
        let (module, [first, second]) = Module::against_swap(|module| [module.call(), module.call()]);
        assert!(first <= second, "a call went back to the baseline");
        assert_eq!((module.call(), module.freed()), (OPTIMISED, [true, false]));
    });
}

#[test]
fn swap_against_drop() {
    loom::model(|| {
        let (module, ()) = Module::against_swap(|module| {
            module.call();
            let swaps = module.state.lock().unwrap().0.take().unwrap();
            swaps.code().for_each(|&code| module.free(code));
        });
        assert_eq!(module.freed(), [true; 2]);
    });
}

#[test]
fn swap_against_redefining_the_function() {
    loom::model(|| {
        let (module, ()) = Module::against_swap(|module| module.redefine(CALLER));
        assert_eq!(module.slot.load(Ordering::Relaxed), USERS_OWN, "the swap has undone the user's redefinition");
    });
}

#[test]
fn swap_against_redefining_a_callee() {
    loom::model(|| {
        let (module, ()) = Module::against_swap(|module| module.redefine(CALLEE));
        assert_ne!(module.slot.load(Ordering::Relaxed), OPTIMISED, "calls still run a copy of the old callee");
    });
}
