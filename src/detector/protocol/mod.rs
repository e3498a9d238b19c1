//! The ways in which JITs register their code. Each is a folder with its symbols, its traps and what it emits.

mod code_sample;
mod credit;
pub mod description;
pub mod dump;
pub mod gdb;
mod listener;
mod open_files;
pub mod perf;
mod samples;
pub mod unwind;

use nix::unistd::Pid;

use crate::detector::watch::Protocol;

/// The protocols of a new address space. LLVM's listener is not among them, since it works inside `gdb`.
///
/// perf's files come before the samples, which are held against what has been read of them.
pub fn all(process: Pid) -> Vec<Box<dyn Protocol>> {
    vec![
        Box::new(perf::PerfMaps::new(process)),
        Box::new(dump::Jitdumps::new()),
        Box::new(samples::JitSamples::new(process)),
        Box::<gdb::GdbInterface>::default(),
        Box::<unwind::UnwindTables>::default(),
    ]
}

/// The protocols whose state can be read without having been followed.
pub fn inspectable(process: Pid) -> Vec<Box<dyn Protocol>> {
    vec![Box::<gdb::GdbInterface>::default(), Box::new(perf::PerfMaps::new(process)), Box::new(dump::Jitdumps::new())]
}
