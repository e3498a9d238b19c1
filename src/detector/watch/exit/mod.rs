//! How threads have left an address space, from which protocols tell whether their work was over.

mod reachability;

pub use self::reachability::{Reachability, ReachabilitySearch};

use std::ffi::c_int;

use crate::detector::arch::Registers;

/// Whether it is one of the signals that a thread brings on itself.
pub fn is_crash(signal: c_int) -> bool {
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP]
        .contains(&signal)
}

/// A thread that has ended, or is about to, perhaps with work left to do.
#[derive(Clone, Copy)]
pub struct Departure {
    pub thread: u32,
    pub manner: Manner,
    /// `None` if it was killed before we could look.
    pub registers: Option<Registers>,
    pub has_crashed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// It has called `exit` or `exec`, though perhaps from a signal's handler.
    Willing,
    /// It may have been between any two instructions.
    Killed,
}

impl Departure {
    /// `None` for a thread that has certainly left nothing undone.
    pub fn new(thread: u32, manner: Manner, registers: Option<Registers>, last_signal: Option<c_int>) -> Option<Self> {
        let has_crashed = last_signal.is_some_and(is_crash);
        (manner == Manner::Killed || last_signal.is_some()).then_some(Self { thread, manner, registers, has_crashed })
    }
}

/// What a thread's exit stop says of its process.
pub struct ExitStop {
    /// The other threads are being killed too.
    pub ends_all: bool,
    pub by_signal: bool,
}

/// The state of an address space that may be about to end.
pub struct LastLook<'a> {
    pub departures: &'a [Departure],
    /// There are other threads besides, which run on.
    pub has_running_threads: bool,
    /// The process goes on, and jitsan does not.
    pub is_detaching: bool,
    pub by_signal: bool,
}
