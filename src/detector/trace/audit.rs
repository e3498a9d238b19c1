//! What a walk of a whole GDB JIT list has found, and when it was made.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::image::Image;
use super::site::Site;

/// What has become of a listed entry since it was announced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    ImageChanged,
    ImageFreed,
    ImageUnmapped,
    /// Looked for only under LLVM's listener, which keeps a copy of the image and expects to hear of every free.
    CodeUnmapped,
    /// The entry no longer names the image that it was announced with.
    EntryChanged,
    EntryFreed,
}

/// A comparison of the list in memory with the entries that were announced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audit {
    pub moment: Moment,
    /// Whether the walk reached the end of the list. If not, `unlisted` is empty.
    pub complete: bool,
    pub flaws: Vec<Flaw>,
    /// In the list, and never announced.
    pub unannounced: Vec<Address>,
    /// The images of the first few of those. Each entry is described once.
    #[serde(default)]
    pub described: Vec<(Address, Arc<Image>)>,
    /// In the list, though withdrawn.
    pub lingering: Vec<Address>,
    /// Announced, and not in the list.
    pub unlisted: Vec<Unlisted>,
    /// Each entry is named here once at most in its life.
    pub damaged: Vec<(Address, Damage)>,
    /// Listed to the end, with their code unmapped. It is looked for only in a run of tests.
    pub codeless: Vec<Address>,
}

impl Audit {
    /// Whether the list and its images are just as they were announced.
    pub fn is_clean(&self) -> bool {
        let Self { flaws, unannounced, lingering, unlisted, damaged, .. } = self;
        flaws.len() + unannounced.len() + lingering.len() + unlisted.len() + damaged.len() == 0
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Unlisted {
    pub entry: Address,
    pub was_ever_listed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    /// Just after a `Hook` event. `alone` says that the process has no other thread.
    Hook { site: Site, registering: bool, alone: bool },
    /// In the child of a fork, which has inherited something that is out of step.
    Birth,
    /// Some library is about to be unloaded.
    Unloading,
    /// The process is ending, or is trying to `exec`.
    Last,
    /// jitsan is about to detach from a process that goes on.
    Detaching,
}

/// Who may have been halfway through a change when a list came to its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    /// The threads that were cut short with a call of the hook, or a store to the links, still possibly ahead.
    pub halfway: Vec<u32>,
    /// The thread that a watchpoint has seen put an entry at the head or take it from there, where the hook has yet to
    /// be told.
    pub authors: Vec<(Address, u32)>,
    /// A signal has killed the process, so it was not on its way out.
    pub by_signal: bool,
    /// The entry that the descriptor announces, if the hook has never been called.
    #[serde(default)]
    pub untold: Option<Address>,
}

impl Ending {
    /// This stands in `halfway` for threads that could not be looked at.
    pub const ANY_THREAD: u32 = 0;

    pub fn may_have_cut(&self, thread: u32) -> bool {
        self.halfway.contains(&thread) || self.halfway.contains(&Self::ANY_THREAD)
    }
}

/// A broken link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    BackLink {
        entry: Address,
        expected: Address,
        found: Address,
    },
    Cycle {
        entry: Address,
        to: Address,
    },
    /// `entry`, which is null for the descriptor itself, points at something that is no entry.
    Wild {
        entry: Address,
        to: Address,
    },
    /// The list leads to an announced entry whose memory has been given back.
    Freed {
        entry: Address,
    },
    /// An entry that cannot be reached is still linked to a neighbour, so it was dropped and not unlinked.
    CutOff {
        entry: Address,
    },
    /// The walk gave up after this many entries that were never announced.
    Endless {
        entries: usize,
    },
}

impl Flaw {
    /// The entry whose links are at fault.
    pub fn entry(self) -> Option<Address> {
        match self {
            Self::BackLink { entry, .. }
            | Self::Cycle { entry, .. }
            | Self::Wild { entry, .. }
            | Self::Freed { entry }
            | Self::CutOff { entry } => Some(entry),
            Self::Endless { .. } => None,
        }
    }
}
