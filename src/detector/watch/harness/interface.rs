//! What the watcher asks of a harness.

use std::sync::Arc;

use crate::detector::arch::Registers;
use crate::detector::target::Target;
use crate::detector::watch::ptrace::ThreadId;

/// No test's name is longer than this.
pub const NAME_LIMIT: u64 = 1 << 16;

/// One harness, in an address space that may or may not have it.
pub trait Harness {
    /// The test that a stopped thread is running, as the harness itself spells it.
    fn running(&mut self, thread: ThreadId, registers: &Registers, target: &dyn Target) -> Option<Arc<str>>;

    fn breakpoint(&mut self, _registers: &Registers, _target: &dyn Target) {}

    /// `parent`, which has these registers, has made another thread of its process.
    fn thread_born(&mut self, _parent: ThreadId, _registers: &Registers, _child: ThreadId, _target: &dyn Target) {}

    fn thread_left(&mut self, _thread: u32) {}
}
