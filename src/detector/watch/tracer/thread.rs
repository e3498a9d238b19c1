//! What the watcher remembers of one thread.

use std::ffi::c_int;

use crate::detector::arch::{DebugRegisters, Registers};
use crate::detector::trace::Address;
use crate::detector::watch::filters::Resizing;
use crate::detector::watch::harness::Lineage;
use crate::detector::watch::ptrace::ThreadId;
use crate::detector::watch::ptrace::remote_syscall::Errand;
use crate::detector::watch::ptrace::restart::Restart;

/// Names an address space and its protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramId(pub u64);

pub struct Thread {
    pub id: ThreadId,
    /// `None` before the first `exec`, after one that comes as we leave, and once the thread is exiting.
    pub program: Option<ProgramId>,
    /// What its process was started in.
    pub lineage: Lineage,
    pub exiting: bool,
    pub watchpoints: DebugRegisters,
    /// The last of the program's own signals that it has had.
    pub last_signal: Option<c_int>,
    pub restart: Restart,
    /// The breakpoint that it has yet to step over, and its stack pointer there. Hitting that again is no new event.
    pub passing: Option<(Address, Address)>,
    /// That breakpoint is lifted for it just now.
    pub stepping: bool,
    /// Its registers at its last breakpoint, and the PC and the stack pointer with which we sent it on from there.
    pub last_breakpoint: Option<(Registers, (Address, Address))>,
    pub errand: Option<Errand>,
    /// Its calls of `realloc` on watched blocks, outermost first.
    pub resizing: Vec<Resizing>,
}

impl Thread {
    pub fn new(id: ThreadId, program: Option<ProgramId>, lineage: Lineage) -> Self {
        Self {
            id,
            program,
            lineage,
            exiting: false,
            watchpoints: DebugRegisters::default(),
            last_signal: None,
            restart: Restart::default(),
            passing: None,
            stepping: false,
            last_breakpoint: None,
            errand: None,
            resizing: Vec::new(),
        }
    }
}
