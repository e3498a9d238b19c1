//! What the watcher remembers of one thread.

use nix::unistd::Pid;

use super::errand::Errand;
use super::frees::Resizing;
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
    /// `None` before the first `exec`, in a program that cannot be watched, and once the thread is exiting.
    pub program: Option<ProgramId>,
    pub exiting: bool,
    pub watchpoints: DebugRegisters,
    /// The last interruption of a system call was hidden from it.
    pub just_hidden: bool,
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
            just_hidden: false,
            passing: None,
            stepping: false,
            errand: None,
            resizing: Vec::new(),
        }
    }
}
