//! Operation sequences against the reference model.

#![no_main]

#[path = "../tests/registry/reference.rs"]
mod reference;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| reference::run(bytes));
