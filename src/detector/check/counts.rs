//! How much of each protocol a run has seen. The fields are those of JSON reports.

use serde::{Deserialize, Serialize};

/// What `--require` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Interface {
    /// The GDB JIT interface.
    Gdb,
    /// Unwind tables, through __register_frame and its relatives.
    Unwind,
    /// A perf map or a jitdump.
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
    pub coverage: Coverage,
}

/// Calls of `__register_frame`, `__deregister_frame` and their relatives, each counted once.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct UnwindCounts {
    pub registered: u64,
    pub unregistered: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PerfCounts {
    pub lines: u64,
    pub records: u64,
}

/// All samples, those in JIT code, and the part of those that each consumer can explain.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub samples: u64,
    pub jit: u64,
    pub gdb: u64,
    pub unwind: u64,
    pub perf: u64,
}

impl Coverage {
    /// `None` if no sample fell in JIT code.
    pub fn percent(&self, interface: Interface) -> Option<f64> {
        let explained = match interface {
            Interface::Gdb => self.gdb,
            Interface::Unwind => self.unwind,
            Interface::Perf => self.perf,
        };
        (self.jit > 0).then(|| 100.0 * explained as f64 / self.jit as f64)
    }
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
            (&mut self.perf.records, other.perf.records),
            (&mut self.coverage.samples, other.coverage.samples),
            (&mut self.coverage.jit, other.coverage.jit),
            (&mut self.coverage.gdb, other.coverage.gdb),
            (&mut self.coverage.unwind, other.coverage.unwind),
            (&mut self.coverage.perf, other.coverage.perf),
        ] {
            *own = own.saturating_add(theirs);
        }
        self.saw_gdb |= other.saw_gdb;
    }

    pub fn has(&self, interface: Interface) -> bool {
        match interface {
            Interface::Gdb => self.saw_gdb || self.registered > 0,
            Interface::Unwind => self.unwind.registered > 0 || self.unwind.unregistered > 0,
            Interface::Perf => self.perf.lines > 0 || self.perf.records > 0,
        }
    }

    pub fn is_nothing(&self) -> bool {
        !<Interface as clap::ValueEnum>::value_variants().iter().any(|&interface| self.has(interface))
    }
}
