//! Where threads were found running in JIT code.

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::site::Site;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SampleEvent {
    pub process: u32,
    pub what: SampleObservation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SampleObservation {
    /// It stands for so many `microseconds`. Only the first sample in each piece of code has a `site`.
    Ran {
        at: Address,
        /// This and that of a fork are in nanoseconds of `CLOCK_MONOTONIC`.
        time: u64,
        microseconds: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        site: Option<Site>,
    },
    Forked {
        parent: u32,
        time: u64,
    },
    /// The process has ended, has called `exec`, or is out of sight. Its files for perf have been closed before this,
    /// and its lists and unwinders are closed after it.
    Closed,
}

impl SampleObservation {
    pub fn site(&mut self) -> Option<&mut Site> {
        match self {
            Self::Ran { site, .. } => site.as_mut(),
            Self::Forked { .. } | Self::Closed => None,
        }
    }
}
