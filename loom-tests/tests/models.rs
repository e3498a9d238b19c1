//! Every model, run to the end.

mod code_index;
mod redefinition;

use std::process::Command;

use jitsan::KeyError;
use jitsan::model::Code;
use jitsan_loom_tests::scenarios::{self, expect_entries};
use jitsan_loom_tests::{Model, explore};

#[track_caller]
fn assert_sound(model: Model) {
    let outcome = explore(model);
    assert_eq!(outcome.shortest(""), None);
    assert!(outcome.interleavings > 1, "the model has no concurrency");
}

macro_rules! scenarios {
    ($($name:ident: $scenario:ident,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn llvm_fails() {
                let outcome = explore(scenarios::$scenario.llvm);
                assert!(outcome.shortest(scenarios::$scenario.symptom).is_some(), "{:?}", outcome.shortest(""));
                assert!(outcome.violations.len() < outcome.interleavings, "it fails whatever the order");
            }

            #[test]
            fn ours_holds() {
                assert_sound(scenarios::$scenario.ours);
            }
        }
    )*};
}

scenarios! {
    late_free: LATE_FREE,
    missing_free: MISSING_FREE,
    removed_tracker: REMOVED_TRACKER,
    two_locks: TWO_LOCKS,
    unlocked_hook: UNLOCKED_HOOK,
    teardown: TEARDOWN,
}

#[test]
fn a_stale_key_never_takes_its_slots_next_owner() {
    assert_sound(|debugger| {
        let registry = debugger.registry();
        let (old, new) = (debugger.map_code("old"), debugger.map_code("new"));
        let key = registry.register(old.image()).unwrap().into_key();
        let frees_twice = loom::thread::spawn({
            let registry = registry.clone();
            move || [registry.unregister(key), registry.unregister(key)]
        });
        let _registration = registry.register(new.image()).unwrap();
        if frees_twice.join().unwrap() != [Ok(()), Err(KeyError::Stale(key))] {
            debugger.fail("the second free was not refused");
        }
        new.run();
        expect_entries(debugger, &registry, 1);
    });
}

#[test]
fn a_late_free_spares_new_code_at_another_address() {
    assert_sound(|debugger| {
        let registry = debugger.registry();
        let (old, new) = (debugger.map_code("old"), debugger.map_code("new"));
        registry.notify_object_loaded(0x5555, old.image()).unwrap();
        let late = loom::thread::spawn({
            let registry = registry.clone();
            move || registry.notify_freeing_object(0x5555)
        });
        registry.notify_object_loaded(0x5555, new.image()).unwrap();
        late.join().unwrap().unwrap();
        new.run();
        expect_entries(debugger, &registry, 1);
    });
}

#[test]
fn neighbours_can_leave_at_once() {
    assert_sound(|debugger| {
        let registry = debugger.registry();
        let [_tail, middle, head] = ["tail", "middle", "head"].map(|name| {
            let code = debugger.map_code(name);
            (registry.register(code.image()).unwrap(), code)
        });
        let others = [middle, head].map(|loaded| loom::thread::spawn(move || drop(loaded)));
        let new = debugger.map_code("new");
        let _registration = registry.register(new.image()).unwrap();
        others.into_iter().for_each(|thread| thread.join().unwrap());
        expect_entries(debugger, &registry, 2);
    });
}

#[test]
#[expect(unsafe_code, reason = "registers descriptions")]
fn a_descriptions_handle_or_its_key_takes_all_back_before_the_address_is_reused() {
    assert_sound(|debugger| {
        let registry = debugger.registry();
        // SAFETY: the registry is a model's.
        let describe = |code: &Code| unsafe { code.description().register_in(&registry) }.unwrap();
        let old = debugger.map_code("old");
        let handle = describe(&old);
        let other = loom::thread::spawn(move || drop((handle, old)));

        let new = debugger.map_code("new");
        let key = describe(&new).into_key();
        new.run();
        new.throw_through();
        registry.unregister(key).unwrap();
        drop(new);
        other.join().unwrap();
        expect_entries(debugger, &registry, 0);
    });
}

#[test]
#[expect(unsafe_code, reason = "registers a description")]
fn freeing_code_before_its_description_is_a_violation() {
    let outcome = explore(|debugger| {
        let code = debugger.map_code("early");
        // SAFETY: the registry is a model's.
        let handle = unsafe { code.description().register_in(&debugger.registry()) }.unwrap();
        drop((code, handle));
    });
    assert!(outcome.shortest("early was freed while the unwinder had its rules").is_some());
}

#[test]
fn one_command_tells_the_story() {
    let output = Command::new(env!("CARGO_BIN_EXE_jitsan-loom-tests")).arg("late-free").output().unwrap();
    let story = String::from_utf8(output.stdout).unwrap();
    let mut rest = story.as_str();
    for step in ["maps", "notifyObjectLoaded(0x1000)", "frees", "maps", "notifyObjectLoaded(0x1000)", "=> LLVM aborts"]
    {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no `{step}` in its place:\n{story}")).1;
    }
    assert!(output.status.success() && rest.contains("jitsan fails in 0 of"), "{story}");
}
