//! The C library. `include/jitsan.h` is the contract of every function here.

#![expect(unsafe_code, reason = "called from C")]

#[cfg(feature = "mlir22")]
mod engine;
mod registry;
mod status;
