//! What the watcher saw. These are observations only: `check` decides what they mean.
//!
//! The serialised form of these types is the trace file, which every later release must read.

mod address;
pub mod file;
mod list;
mod run;
mod site;
mod unchecked;
mod upgrade;

use serde::{Deserialize, Serialize};

pub use self::address::Address;
pub use self::list::{
    Audit, Damage, Ending, Flaw, Format, Image, ImageDefect, ListEvent, ListId, ListenerKey, Moment, Notice,
    Observation, Part, Point, Release, Unlisted,
};
pub use self::run::{Exit, RaceCoverage, Run, Watchpoints};
pub use self::site::{Frame, Location, Module, Names, Site, Stack};
pub use self::unchecked::Unchecked;

/// Something that a protocol saw. Each protocol's events are a kind of record of their own in a trace file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    #[serde(rename = "event")]
    List(ListEvent),
}

impl Event {
    /// The name of each variant's record.
    const RECORDS: &[&str] = &["event"];

    pub fn sites(&mut self) -> impl Iterator<Item = &mut Site> {
        match self {
            Self::List(event) => event.what.sites(),
        }
    }
}
