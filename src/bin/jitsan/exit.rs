//! Exit statuses. Scripts rely on them, so they never change.

use std::fmt::Display;

/// `run` could not compile or link its file. lli and mlir-runner use this status too.
#[cfg(feature = "_jit")]
pub const RUN_FAILED: u8 = 1;
/// There is an error finding, or a warning under `--deny-warnings`.
pub const FINDINGS: u8 = 66;
/// No JIT was seen, under `--require-jit`.
pub const NO_JIT: u8 = 67;
/// jitsan itself failed, or was used wrongly.
pub const OWN_FAILURE: u8 = 125;
/// The program was found but could not be run, or was not found, as in a shell.
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;
/// Added to the number of the signal that killed the program.
pub const SIGNAL: u8 = 128;

/// A reason to stop, and the status to stop with.
pub struct Failure {
    pub status: u8,
    pub message: String,
}

impl Failure {
    pub fn own(message: impl Display) -> Self {
        Self { status: OWN_FAILURE, message: message.to_string() }
    }

    #[cfg(feature = "_jit")]
    pub fn run(message: impl Display) -> Self {
        Self { status: RUN_FAILED, message: message.to_string() }
    }
}
