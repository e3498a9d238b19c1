//! How much of each protocol a run has seen. The fields are those of JSON reports.

use serde::{Deserialize, Serialize};

/// What `--require` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Interface {
    /// The GDB JIT interface.
    Gdb,
    /// Unwind tables, through __register_frame and its relatives.
    Unwind,
    /// A perf map.
    Perf,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// The entries that were listed before jitsan came.
    pub found: u64,
    /// Calls of the hook, in all processes.
    pub registered: u64,
    pub unregistered: u64,
    /// Anything at all has happened to a debugger's list.
    pub saw_gdb: bool,
    pub unwind: UnwindCounts,
    pub perf: PerfCounts,
}

/// Calls of `__register_frame`, `__deregister_frame` and their relatives, each counted once.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct UnwindCounts {
    pub registered: u64,
    pub unregistered: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PerfCounts {
    pub lines: u64,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        for (own, theirs) in [
            (&mut self.found, other.found),
            (&mut self.registered, other.registered),
            (&mut self.unregistered, other.unregistered),
            (&mut self.unwind.registered, other.unwind.registered),
            (&mut self.unwind.unregistered, other.unwind.unregistered),
            (&mut self.perf.lines, other.perf.lines),
        ] {
            *own = own.saturating_add(theirs);
        }
        self.saw_gdb |= other.saw_gdb;
    }

    pub fn has(&self, interface: Interface) -> bool {
        match interface {
            Interface::Gdb => self.saw_gdb || self.registered > 0,
            Interface::Unwind => self.unwind.registered > 0 || self.unwind.unregistered > 0,
            Interface::Perf => self.perf.lines > 0,
        }
    }

    pub fn is_nothing(&self) -> bool {
        !<Interface as clap::ValueEnum>::value_variants().iter().any(|&interface| self.has(interface))
    }
}
