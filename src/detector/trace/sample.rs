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
        microseconds: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        site: Option<Site>,
    },
    /// The process has ended, has called `exec`, or is out of sight. The other protocols say so after this.
    Closed,
}

impl SampleObservation {
    pub fn site(&mut self) -> Option<&mut Site> {
        match self {
            Self::Ran { site, .. } => site.as_mut(),
            Self::Closed => None,
        }
    }
}
