//! Which of the three ways to register code a run has seen.

use super::words::counted;
use crate::detector::check::{PerfCounts, UnwindCounts};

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

pub struct Seen {
    pub gdb: bool,
    pub unwind: UnwindCounts,
    pub perf: PerfCounts,
}

impl Seen {
    pub fn has(&self, interface: Interface) -> bool {
        match interface {
            Interface::Gdb => self.gdb,
            Interface::Unwind => self.unwind != UnwindCounts::default(),
            Interface::Perf => self.perf.lines > 0,
        }
    }

    pub fn is_nothing(&self) -> bool {
        ![Interface::Gdb, Interface::Unwind, Interface::Perf].into_iter().any(|interface| self.has(interface))
    }

    /// Says what was checked besides the debuggers' lists.
    pub(super) fn note(&self) -> Option<String> {
        let UnwindCounts { registered, unregistered } = self.unwind;
        let parts = [
            self.has(Interface::Unwind)
                .then(|| format!("{} registered and {unregistered} deregistered", counted(registered, "unwind table"))),
            self.has(Interface::Perf).then(|| format!("{} in perf maps", counted(self.perf.lines, "line"))),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        (!parts.is_empty()).then(|| format!("also checked: {}", parts.join("; ")))
    }
}
