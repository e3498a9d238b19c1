//! The lives of a run's entries, unwind tables, map lines and dump records, for drawing.
//!
//! Times are nanoseconds since its first event.
//!
//! Stress reports store a timeline, so a field that is added here needs a default.

mod builder;
mod drawing;
mod profiles;
mod registry;
mod stack_tests;

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

pub use self::builder::TimelineBuilder;
use crate::detector::trace::Site;

/// The thread of whatever happened before jitsan attached to the process.
pub(super) const BEFORE_ATTACH: u32 = Site::UNSEEN_THREAD;

/// Map lines and dump records have lanes of their own, since no thread is seen to write them.
const MAP_LANE: u32 = u32::MAX - 1;
const DUMP_LANE: u32 = u32::MAX;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// Those of one kind are in the order of their registration.
    pub(super) entries: Vec<Life>,
    pub(super) tests: Vec<Band>,
    /// Every clash between two drawn entries, whether or not the report has kept a finding for it.
    pub(super) links: Vec<Link>,
    pub(super) end: u64,
    /// How many entries for debuggers came after the limit.
    pub(super) left_out: u64,
    #[serde(default)]
    pub(super) undrawn: Undrawn,
    /// The same two for unwind tables.
    #[serde(default)]
    pub(super) tables_left_out: u64,
    #[serde(default)]
    pub(super) undrawn_tables: Undrawn,
    /// How many map lines and dump records came after the limit.
    #[serde(default)]
    pub(super) names_left_out: u64,
    #[serde(default)]
    pub(super) contenders: Vec<Contender>,
}

impl Timeline {
    /// Reads one from a stress report, which may be from when a timeline had entries or tables, and never both.
    pub(super) fn read_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Stored {
            #[serde(flatten)]
            timeline: Timeline,
            #[serde(default)]
            shows_tables: bool,
        }
        let Stored { mut timeline, shows_tables } = Stored::deserialize(deserializer)?;
        if shows_tables {
            timeline.entries.iter_mut().for_each(|life| life.kind = Kind::Table);
            timeline.tables_left_out = std::mem::take(&mut timeline.left_out);
            timeline.undrawn_tables = std::mem::take(&mut timeline.undrawn);
        }
        Ok(timeline)
    }

    /// How many of a kind came after the limit, and which other calls have no bar.
    pub(super) fn undrawn_of(&self, kind: Kind) -> (u64, Undrawn) {
        match kind {
            Kind::Entry => (self.left_out, self.undrawn),
            Kind::Table => (self.tables_left_out, self.undrawn_tables),
            Kind::Line | Kind::Record => (self.names_left_out, Undrawn::default()),
        }
    }
}

/// What a bar stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// An entry in a debugger's list.
    #[default]
    Entry,
    /// An unwind table.
    Table,
    /// A line of a perf map.
    Line,
    /// A load in a jitdump.
    Record,
}

impl Kind {
    fn is_entry(&self) -> bool {
        *self == Self::Entry
    }
}

/// One registration. Its addresses are in hexadecimal, since a JavaScript number does not hold 64 bits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Life {
    #[serde(default, skip_serializing_if = "Kind::is_entry")]
    pub kind: Kind,
    pub name: String,
    pub thread: u32,
    pub start: u64,
    /// `None` if it was listed to the end.
    pub end: Option<u64>,
    pub key: Option<String>,
    /// The thread that made the call at `end`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<u32>,
    /// The call at `end` did not unregister the entry, but registered its address again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
    /// The address of the `jit_code_entry`, or of the unwind table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The start and the end of each range of its code.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code: Vec<[String; 2]>,
    /// The image's named functions, unless `name` is the only one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<String>,
}

/// From a test's first event on one thread to its last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Band {
    pub name: Arc<str>,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
}

/// Entry `to` took something of entry `from` while that was still listed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Link {
    pub from: usize,
    pub to: usize,
    pub kind: Clash,
}

/// What two entries have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Clash {
    Key,
    Code,
    Image,
}

/// Counts the calls that neither begin nor end a bar, so that a legend can account for every call.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Undrawn {
    /// Entries that were listed before the attach, and came after the limit.
    pub before_attach: u64,
    /// Registrations of an entry that could not be read, or of an empty unwind table.
    pub blank: u64,
    /// Unregistrations of entries that came after the limit.
    pub of_left_out: u64,
    /// Unregistrations by a forked child of its copy of an entry. The parent's entry lives on.
    pub of_inherited: u64,
    /// Unregistrations of something that was not registered at the time.
    pub of_unknown: u64,
}

/// An event of a race, and the entry that its thread was registering or unregistering.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Contender {
    pub thread: u32,
    pub time: u64,
    pub entry: usize,
}
