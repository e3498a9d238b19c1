//! The lives of a run's entries, for drawing. Times are nanoseconds since its first event.
//!
//! Stress reports store a timeline, so a field that is added here needs a default.

mod builder;
mod drawing;
mod registry;
mod stack_tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::builder::TimelineBuilder;
use crate::detector::trace::Site;

/// The thread of whatever happened before jitsan attached to the process.
pub(super) const BEFORE_ATTACH: u32 = Site::UNSEEN_THREAD;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// In the order of their registration.
    pub(super) entries: Vec<Life>,
    pub(super) tests: Vec<Band>,
    /// Every clash between two drawn entries, whether or not the report has kept a finding for it.
    pub(super) links: Vec<Link>,
    pub(super) end: u64,
    /// How many registrations came after the limit.
    pub(super) left_out: u64,
    /// Whether the entries are unwind tables.
    #[serde(default)]
    pub(super) shows_tables: bool,
    #[serde(default)]
    pub(super) undrawn: Undrawn,
    #[serde(default)]
    pub(super) contenders: Vec<Contender>,
}

/// One registration. Its addresses are in hexadecimal, since a JavaScript number does not hold 64 bits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Life {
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
