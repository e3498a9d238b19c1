//! What happens to the unwind tables that are registered with one unwinder.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::site::{Module, Site};
use super::untruth::Untruth;

/// One copy of an unwinder in one address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UnwinderId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FramesEvent {
    pub unwinder: UnwinderId,
    pub what: FramesObservation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FramesObservation {
    /// Comes before an unwinder's other events. `owner` is its file.
    Opened {
        process: u32,
        owner: Arc<Module>,
        kind: UnwinderKind,
    },
    /// Takes the place of `Opened` in the child of a fork. Other threads may have been changing the `doubtful` tables.
    Forked {
        process: u32,
        parent: UnwinderId,
        doubtful: Vec<Address>,
    },
    /// The unwinder may hold tables from before jitsan came, and has no list of them that can be read.
    Found,
    Registered {
        site: Site,
        table: Arc<Table>,
    },
    /// `is_empty` says that the table begins with a terminator.
    Withdrawn {
        site: Site,
        start: Address,
        is_empty: bool,
    },
    /// `site` is the free, if that was seen.
    Lost {
        site: Option<Site>,
        start: Address,
        loss: Loss,
    },
    /// The code that the table had lost by an unmapping is mapped again, with the same bytes.
    Remapped {
        start: Address,
    },
    /// A registered table was compared with its code.
    Untrue {
        start: Address,
        untruth: Untruth,
    },
    /// The unwinder has found no handler for a throw. `jit_frames` are those on its stack, the innermost first.
    ThrowFailed {
        site: Site,
        jit_frames: Vec<Address>,
        /// The return address that the last one's rules give, if there is no code there. It is 0 if they give none.
        dead_end: Option<Address>,
    },
    /// A thread has begun to unwind since the last loss.
    Unwinding {
        site: Site,
    },
    /// The unwinder is gone or out of sight. `crash` is where a thread got the signal that has killed the process.
    Closed {
        by_signal: bool,
        crash: Option<Site>,
    },
}

impl FramesObservation {
    pub fn site(&mut self) -> Option<&mut Site> {
        match self {
            Self::Registered { site, .. }
            | Self::Withdrawn { site, .. }
            | Self::Unwinding { site }
            | Self::ThrowFailed { site, .. } => Some(site),
            Self::Lost { site, .. } | Self::Closed { crash: site, .. } => site.as_mut(),
            Self::Opened { .. } | Self::Forked { .. } | Self::Found | Self::Remapped { .. } | Self::Untrue { .. } => {
                None
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnwinderKind {
    /// Up to GCC 12, it keeps tables in a list, and reads them only when it first needs to.
    OldLibgcc,
    /// From GCC 13 on, it reads each table at once, and files it in a tree.
    NewLibgcc,
    /// LLVM's.
    Libunwind,
    /// It has no `__register_frame`, as that of the libunwind project has not.
    WithoutRegistration,
}

/// What the function that was called takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Records up to a terminator.
    #[default]
    Section,
    Fde,
}

/// A table as it was when it was registered.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub start: Address,
    /// Up to its terminator or its flaw.
    pub size: u64,
    pub unit: Unit,
    pub starts_with_cie: bool,
    /// It starts with a terminator, so the unwinder keeps nothing of it.
    pub is_empty: bool,
    pub code: Vec<Range<Address>>,
    /// It covers more than `code`, in a form that was not read.
    #[serde(default)]
    pub is_partial: bool,
    pub flaw: Option<TableFlaw>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableFlaw {
    /// What follows its last FDE is no record, and no terminator.
    Unterminated,
    Malformed {
        offset: u64,
        why: String,
    },
    /// It starts at a record of a table that is registered already, and was not read again.
    Inside {
        other: Address,
    },
}

/// What has become of a registered table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    TableFreed,
    TableUnmapped,
    TableChanged,
    /// The zero word after it has been overwritten, and so was never its own.
    Terminator,
    CodeFreed,
    CodeUnmapped,
}

impl Loss {
    /// The table itself is intact, and may yet be lost too.
    pub fn is_of_code(self) -> bool {
        matches!(self, Self::CodeFreed | Self::CodeUnmapped)
    }
}
