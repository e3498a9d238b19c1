//! Where a thread was when time ran out, or when its process was inspected.

use serde::{Deserialize, Serialize};

use super::site::{Location, Site};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadEvent {
    /// The kernel's id for it.
    pub tid: u32,
    pub site: Site,
    /// What is known of the frames that are in no loaded file, each with its place in the stack.
    pub outside: Vec<(usize, OutsideFrame)>,
    #[serde(default)]
    pub end: StackEnd,
}

/// Why a stack has no more frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StackEnd {
    /// It is whole, or has as many as a stack can.
    #[default]
    Outermost,
    /// The last frame has no rules, and its frame pointer leads nowhere.
    NoRules,
    /// Its rules lead to memory that cannot be read, or to no caller.
    BadRules,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutsideFrame {
    pub locations: Vec<Location>,
    /// `None` if it is no JIT code, but the kernel's or that of a file that could not be read.
    pub placement: Option<EntryMatch>,
    /// What the entries that claim its address call it, the newest first.
    pub claims: Vec<String>,
}

/// How a PC stands to the entries that debuggers are told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryMatch {
    Listed,
    /// It lies in an entry whose code is gone.
    Stale,
    Several,
    Unlisted,
}
