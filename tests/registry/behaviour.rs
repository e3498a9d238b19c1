//! Keys and the address-keyed listener.

use jitsan::registry::Freed;
use jitsan::{Key, KeyError, Registry, image};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn code_at(start: u64) -> Vec<u8> {
    image::for_function("f", start..start + 0x100)
}

#[test]
fn bad_keys_are_refused_and_change_nothing() {
    let (registry, other) = (Registry::detached(), Registry::detached());
    let stale = registry.register(code_at(0x1000)).unwrap().key();
    let (live, foreign) = (registry.register(code_at(0x1000)).unwrap(), other.register(code_at(0x1000)).unwrap());

    assert_eq!(registry.unregister(stale), Err(KeyError::Stale(stale)));
    for key in [foreign.key().to_bits(), 0, u64::MAX, 0x5555_596c_f390].map(Key::from_bits) {
        assert_eq!(registry.unregister(key), Err(KeyError::Foreign(key)));
    }
    assert!(registry.contains(live.key()) && other.contains(foreign.key()));

    let key = live.into_key();
    assert_eq!([registry.unregister(key), registry.unregister(key)], [Ok(()), Err(KeyError::Stale(key))]);
}

#[test]
fn a_missing_free_is_reported_and_its_entry_goes_when_its_code_is_reused() {
    let registry = Registry::detached();
    let first = registry.notify_object_loaded(7, code_at(0x1000)).unwrap();
    let second = registry.notify_object_loaded(7, code_at(0x1080)).unwrap();
    assert_eq!((first.reused, second.reused, second.evicted), (None, Some(first.key), vec![first.key]));

    let handle = registry.register(code_at(0x1100)).unwrap();
    assert!(!registry.contains(second.key) && registry.contains(handle.key()));
}

#[test]
fn a_late_free_never_takes_the_new_entry() {
    for (new_code, evicted) in [(0x1000, true), (0x2000, false)] {
        let registry = Registry::detached();
        let old = registry.notify_object_loaded(7, code_at(0x1000)).unwrap().key;
        let new = registry.notify_object_loaded(7, code_at(new_code)).unwrap().key;
        let expected = if evicted { Freed::AlreadyGone(old) } else { Freed::Unregistered(old) };
        assert_eq!(registry.notify_freeing_object(7), Ok(expected));
        assert_eq!(registry.notify_freeing_object(7), Ok(Freed::Unregistered(new)));
        assert_eq!(registry.notify_freeing_object(7).unwrap_err().address, 7);
    }
}

#[test]
#[cfg(not(feature = "_jit"))]
#[expect(unsafe_code, reason = "there is no LLVM to race with")]
fn there_is_no_list_to_share_without_llvm() {
    // SAFETY: there is no LLVM in this process.
    assert_eq!(unsafe { Registry::share_llvm_list() }, Err(jitsan::registry::ShareError::NoLlvm));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn any_operations_agree_with_the_reference(bytes in prop::collection::vec(any::<u8>(), 0..600)) {
        crate::reference::run(&bytes);
    }

    #[test]
    fn any_damage_to_an_image_is_survived(edits in prop::collection::vec((0..400_usize, any::<u8>()), 0..8), cut in 0..500_usize) {
        let mut bytes = code_at(0x1000);
        edits.into_iter().for_each(|(at, byte)| { let at = at % bytes.len(); bytes[at] = byte });
        bytes.truncate(cut);
        let registry = Registry::detached();
        for address in [1, 2] {
            registry.notify_object_loaded(address, bytes.clone()).unwrap();
        }
        for address in [1, 2] {
            registry.notify_freeing_object(address).unwrap();
        }
        prop_assert!(registry.is_empty());
    }
}
