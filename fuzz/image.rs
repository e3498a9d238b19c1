//! The readers of images: the detector's three, and the registry's.

#![no_main]

use jitsan::Registry;
use jitsan::detector::protocol::gdb::image::{DebugObject, describe, fingerprint, inspect};
use jitsan::detector::trace::{Address, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (image, live) = inspect(Address(0x1000), &mut bytes.to_vec(), Format::Beam, |address| address.0 % 2 == 0);
    assert!(image.code.iter().all(|code| code.start < code.end));
    assert!(image.code.windows(2).all(|pair| pair[0].end < pair[1].start));
    assert_eq!(image.fingerprint, fingerprint(&mut bytes.to_vec(), &live), "an unchanged image would be called stale");

    let description = describe(bytes, &image);
    assert!(description.named.windows(2).all(|pair| pair[0].end < pair[1].start));

    let object = DebugObject::new(bytes);
    for function in object.functions.iter().take(4) {
        assert!(!object.locations(function.code.start).is_empty());
    }

    let registry = Registry::detached();
    let first = registry.notify_object_loaded(1, bytes).unwrap();
    let second = registry.notify_object_loaded(2, bytes).unwrap();
    assert!(second.evicted.iter().all(|&evicted| evicted == first.key));
    registry.notify_freeing_object(2).unwrap();
    registry.notify_freeing_object(1).unwrap();
    assert!(registry.notify_object_loaded(3, bytes).unwrap().evicted.is_empty());
    assert_eq!((registry.len(), registry.verify()), (1, Ok(())));
});
