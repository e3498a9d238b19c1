//! What the watcher remembers of one thread.

use std::ffi::c_int;

use nix::unistd::Pid;

use super::errand::Errand;
use super::frees::Resizing;
use super::restart::Restart;
use crate::detector::arch::DebugRegisters;
use crate::detector::trace::Address;

/// Names an address space and its protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramId(pub u64);

/// Says which thread is meant, to the kernel and to people.
#[derive(Clone, Copy)]
pub struct ThreadId {
    pub tid: Pid,
    pub process: Pid,
    /// Threads are numbered from 1 in the order of their birth, across all processes.
    pub number: u32,
}

pub struct Thread {
    pub id: ThreadId,
    /// `None` before the first `exec`, after one that comes as we leave, and once the thread is exiting.
    pub program: Option<ProgramId>,
    pub exiting: bool,
    pub watchpoints: DebugRegisters,
    /// The last of the program's own signals that it has had.
    pub last_signal: Option<c_int>,
    pub restart: Restart,
    /// The breakpoint that it has yet to step over, and its stack pointer there. Hitting that again is no new event.
    pub passing: Option<(Address, Address)>,
    /// That breakpoint is lifted for it just now.
    pub stepping: bool,
    pub errand: Option<Errand>,
    /// Its calls of `realloc` on watched blocks, outermost first.
    pub resizing: Vec<Resizing>,
}

impl Thread {
    pub fn new(id: ThreadId, program: Option<ProgramId>) -> Self {
        Self {
            id,
            program,
            exiting: false,
            watchpoints: DebugRegisters::default(),
            last_signal: None,
            restart: Restart::default(),
            passing: None,
            stepping: false,
            errand: None,
            resizing: Vec::new(),
        }
    }
}
