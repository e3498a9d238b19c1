//! Says which thread is meant, to the kernel and to people.

use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct ThreadId {
    pub tid: Pid,
    pub process: Pid,
    /// Threads are numbered from 1 in the order of their birth, across all processes.
    pub number: u32,
}
