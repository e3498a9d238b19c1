//! What happens to perf maps.

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::site::Site;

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
            Self::Lines(_) | Self::Closed => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PerfLine {
    pub start: Address,
    pub size: u64,
    pub name: String,
}
