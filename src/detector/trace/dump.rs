//! What happens to jitdump files.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::perf::Placements;
use super::site::Site;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DumpEvent {
    /// It is unique in the run.
    pub dump: u64,
    pub what: DumpObservation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DumpObservation {
    /// `site` is the call that has opened or mapped it, if that was seen.
    Opened {
        process: u32,
        path: String,
        site: Option<Site>,
    },
    /// So many more `records` have been read, among them these `loads`.
    Read {
        records: u64,
        loads: Vec<Load>,
        clock: Clock,
    },
    Flawed {
        flaw: DumpFlaw,
        count: u64,
    },
    /// The loads so far were compared with the process's memory.
    Placed(Placements),
    /// Its own process is truncating it, replacing it or writing over its records.
    Truncated {
        site: Option<Site>,
    },
    /// Another process is writing to it or truncating it.
    Foreign {
        site: Site,
    },
    /// It is no longer where it was mapped from.
    Removed,
    /// Its process has ended, has called `exec`, or is out of sight.
    Closed,
}

impl DumpObservation {
    pub fn site(&mut self) -> Option<&mut Site> {
        match self {
            Self::Opened { site, .. } | Self::Truncated { site } => site.as_mut(),
            Self::Foreign { site } => Some(site),
            Self::Read { .. } | Self::Flawed { .. } | Self::Placed(_) | Self::Removed | Self::Closed => None,
        }
    }
}

/// A record that loads code, or one that moves it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    /// The ids in the record.
    pub pid: u32,
    pub tid: u32,
    /// The process that perf gives it to: that of the thread `tid` if there is one, and else `pid`.
    pub process: u32,
    pub index: u64,
    pub time: u64,
    pub code: Range<Address>,
    /// A move has none, and takes that of the load with its index.
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clock {
    /// The header says that times are by the CPU's own counter.
    pub is_counter: bool,
    /// From the process's start until now, in nanoseconds of `CLOCK_MONOTONIC`.
    pub lifetime: Range<u64>,
}

/// What perf cannot use. Offsets are those of records in the file, and names those of loads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DumpFlaw {
    NeverMapped,
    Misnamed {
        expected: String,
    },
    NoHeader,
    Magic,
    Version(u32),
    Flags(u64),
    /// perf stops reading at each of these four.
    CutShort {
        offset: u64,
        left: u64,
    },
    NoRecord {
        offset: u64,
    },
    SecondHeader {
        offset: u64,
    },
    LoadsAfterClose {
        offset: u64,
    },
    /// Its fields do not fit into its size.
    Malformed {
        offset: u64,
    },
    /// The lines of the code at `meant` go to the load `given_to`, or to none.
    LinesAstray {
        meant: Address,
        given_to: Option<String>,
    },
    UnusableRules {
        name: String,
        why: RulesFlaw,
    },
    /// The mapping that perf makes for the code and the rules of `name` takes in the code of `other`.
    RulesOverCode {
        name: String,
        other: String,
    },
    OtherBytes {
        name: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RulesFlaw {
    NoHeaderAtEnd,
    NoneForCode,
    NotMapped,
}
