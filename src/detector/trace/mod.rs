//! What the watcher saw. These are observations only: `check` decides what they mean.
//!
//! The serialised form of these types is the trace file, which every later release must read.

mod address;
mod audit;
mod blind_spot;
mod dump;
pub mod file;
mod fork_wait;
mod frames;
mod image;
mod list;
mod perf;
mod run;
mod sample;
mod site;
mod survey;
mod threads;
mod unchecked;
mod untruth;
mod upgrade;

use serde::{Deserialize, Serialize};

pub use self::address::Address;
pub use self::audit::{Audit, Damage, Ending, Flaw, Moment, Unlisted};
pub use self::blind_spot::BlindSpot;
pub use self::dump::{Clock, DumpEvent, DumpFlaw, DumpObservation, Load, RulesFlaw};
pub use self::fork_wait::{ForkPoint, ForkWait, FunctionId, Registrar, Sleep};
pub use self::frames::{FramesEvent, FramesObservation, Loss, Table, TableFlaw, Unit, UnwinderId, UnwinderKind};
pub use self::image::{Format, Image, ImageDefect};
pub use self::list::{ListEvent, ListId, ListenerKey, Notice, Observation, Part, Point, Release};
pub use self::perf::{PerfEvent, PerfLine, PerfObservation, Placements};
pub use self::run::{Exit, Manner, RaceCoverage, Run, Watchpoints};
pub use self::sample::{SampleEvent, SampleObservation};
pub use self::site::{Frame, Location, MAX_FRAMES, Module, Names, Site, Stack};
pub use self::survey::{FoundEntry, Function, Survey};
pub use self::threads::{EntryMatch, OutsideFrame, StackEnd, ThreadEvent};
pub use self::unchecked::{Omission, Unchecked, UncheckedIn};
pub use self::untruth::{CallSite, Claim, Found, Mistake, Stray, Untruth};

/// Something that a protocol saw. Each protocol's events are a kind of record of their own in a trace file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    #[serde(rename = "event")]
    List(ListEvent),
    #[serde(rename = "fork_wait")]
    ForkWait(Box<ForkWait>),
    #[serde(rename = "unwind")]
    Frames(FramesEvent),
    #[serde(rename = "perf")]
    Perf(PerfEvent),
    #[serde(rename = "dump")]
    Dump(DumpEvent),
    #[serde(rename = "sample")]
    Sample(SampleEvent),
    #[serde(rename = "thread")]
    Thread(ThreadEvent),
}

impl Event {
    /// The name of each variant's record.
    const RECORDS: &[&str] = &["event", "fork_wait", "unwind", "perf", "dump", "sample", "thread"];

    pub fn sites(&mut self) -> Vec<&mut Site> {
        match self {
            Self::List(event) => event.what.sites().collect(),
            Self::ForkWait(event) => event.sites().collect(),
            Self::Frames(event) => Vec::from_iter(event.what.site()),
            Self::Perf(event) => Vec::from_iter(event.what.site()),
            Self::Dump(event) => Vec::from_iter(event.what.site()),
            Self::Sample(event) => Vec::from_iter(event.what.site()),
            Self::Thread(event) => vec![&mut event.site],
        }
    }
}
