//! The ways in which JITs register their code. Each is a folder with its symbols, its traps and what it emits.

pub mod gdb;
mod listener;

use crate::detector::watch::Protocol;

/// The protocols of a new address space. LLVM's listener is not among them, since it works inside `gdb`.
pub fn all() -> Vec<Box<dyn Protocol>> {
    vec![Box::<gdb::GdbInterface>::default()]
}
