//! An object file's whole way into memory: the JIT layer's checks, JITLink, the unwinder and the registry.

#![no_main]

use std::ptr::NonNull;
use std::sync::LazyLock;

use jitsan::Registry;
use jitsan::jit::{Jit, Source};

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::detached);

/// It finds every symbol, so that each link goes on to the relocations.
static JIT: LazyLock<Jit> = LazyLock::new(|| {
    let jit = Jit::builder().registry(REGISTRY.clone()).build().unwrap();
    // SAFETY: no code is ever run.
    unsafe { jit.set_resolver(|_| NonNull::new(std::process::abort as *mut _)) };
    jit
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(module) = JIT.add(Source::object("fuzzed.o", bytes))
        && module.link().is_ok()
    {
        assert!(module.sections().iter().all(|section| section.size == 0 || section.address != 0));
        // The unwinder reads a table only when it looks for a frame.
        drop(std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))));
    }
    assert!(REGISTRY.is_empty());
});
