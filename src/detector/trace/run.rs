//! How a watched run ended, and how much of it could be seen.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::unchecked::Unchecked;

/// Facts about a whole run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    #[serde(default)]
    pub manner: Manner,
    /// `None` if the program has not been seen to end.
    pub exit: Option<Exit>,
    pub timed_out: bool,
    /// The names of all the files that were loaded.
    pub loaded: BTreeSet<String>,
    /// Those of them in the processes that have had an event or JIT memory.
    #[serde(default)]
    pub loaded_with_jit: BTreeSet<String>,
    /// Those that define a hook.
    pub with_hook: BTreeSet<String>,
    /// One of those has the `JITLoaderGDB` of LLVM.
    #[serde(default)]
    pub has_jit_loader: bool,
    /// Files that were loaded but could not be searched for a hook, each with the reason.
    pub unsearched: BTreeSet<String>,
    /// Files other than the system's that have neither a hook nor the symbols to show that there is none.
    #[serde(default)]
    pub stripped: BTreeSet<String>,
    /// How many processes outlived the program and were let go.
    pub left_running: usize,
    /// Their programs.
    #[serde(default)]
    pub outliving: BTreeSet<String>,
    /// Why a core file could be read only in part.
    #[serde(skip)]
    pub incomplete: Option<String>,
    /// The kernel has let no breakpoint be written.
    #[serde(default)]
    pub is_write_refused: bool,
    /// The programs that `--skip-children` has matched.
    #[serde(default)]
    pub skipped: BTreeSet<String>,
    /// The programs that were let go as they exited, because LeakSanitizer traces its own process.
    #[serde(default)]
    pub left_to_leak_sanitizer: BTreeSet<String>,
    pub races: RaceCoverage,
    /// How often a thread was found running, in whatever code.
    #[serde(default)]
    pub samples: u64,
    #[serde(default)]
    pub unchecked: Unchecked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// How jitsan came to the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    #[default]
    Started,
    Attached,
    /// It has had one look, and changed nothing.
    Inspected,
}

/// How far races were exercised.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RaceCoverage {
    /// Whether they were looked for at all.
    pub wanted: bool,
    /// The most threads that used any one list.
    pub threads: usize,
    /// Stops in processes with several threads, and how many of them were made into holds.
    pub chances: u64,
    pub holds: u64,
    pub held_for: Duration,
    /// Different stacks at those stops, and how many of them had a hold.
    pub sites: usize,
    pub sites_held: usize,
    pub watchpoints: Watchpoints,
    /// The most words that a thread has had no watchpoint left for.
    #[serde(default)]
    pub unwatched: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watchpoints {
    /// None has fired, either because none was needed or because they do not work.
    #[default]
    Silent,
    Working,
    Refused,
    TurnedOff,
}

impl Watchpoints {
    pub fn may_work(self) -> bool {
        matches!(self, Self::Silent | Self::Working)
    }
}
