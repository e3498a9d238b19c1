//! What happens to perf maps.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::site::Site;
use super::untruth::Stray;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PerfEvent {
    /// The id in the file's name.
    pub map: u32,
    pub what: PerfObservation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PerfObservation {
    /// The map's own process is opening it for writing, for the first time.
    Opened { site: Site },
    /// These have been added since the map was last read.
    Lines(Vec<PerfLine>),
    /// The lines so far are from before an `exec`.
    Outdated,
    /// Since the map was last read, it has got this many lines that do not begin with two numbers.
    Unparsed { count: u64, example: String },
    /// The lines so far were compared with the process's memory.
    Placed(Placements),
    /// The code at these addresses is no longer what it was at some line or sample.
    Rewritten(Vec<Address>),
    /// So many sampled stacks were followed by their frame pointers. Some ended in JIT code: each address, and how often.
    Chains { followed: u64, broken: Vec<(Address, u64)> },
    /// The map no longer begins with the lines so far. `site` is the call that is the cause, if that was seen.
    Replaced { site: Option<Site> },
    /// Another process is writing to it or truncating it.
    Foreign { site: Site },
    /// Its process has ended, has called `exec`, or is out of sight.
    Closed,
}

impl PerfObservation {
    pub fn site(&mut self) -> Option<&mut Site> {
        match self {
            Self::Opened { site } | Self::Foreign { site } => Some(site),
            Self::Replaced { site } => site.as_mut(),
            Self::Lines(_)
            | Self::Rewritten(_)
            | Self::Outdated
            | Self::Unparsed { .. }
            | Self::Placed(_)
            | Self::Chains { .. }
            | Self::Closed => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PerfLine {
    pub start: Address,
    pub size: u64,
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placements {
    /// How many lines lie in memory that has been executable.
    pub in_code: u64,
    /// Some of the others: those in memory that cannot be run, and those that are far from any memory.
    pub strays: Vec<Stray>,
    /// The memory that has been seen mapped, and the part of it that has been seen executable.
    pub mapped: Vec<Range<Address>>,
    pub executable: Vec<Range<Address>>,
    /// The JIT memory that perf takes for a file's, with that file.
    pub files: Vec<(Range<Address>, String)>,
}
