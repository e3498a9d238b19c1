//! The ways in which a description of code can differ from the code, or be read otherwise than it was meant.

use serde::{Deserialize, Serialize};

use super::address::Address;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Untruth {
    Misplaced {
        claim: Claim,
        stray: Stray,
    },
    /// The frame rules are wrong at a call.
    WrongRule {
        call: CallSite,
        mistake: Mistake,
    },
    /// The function has made a frame by that call, and has no frame rules there and no frame pointer.
    NoRules {
        call: CallSite,
    },
    /// Code at `beyond` belongs to the function, by its frame rules and by its own jumps.
    ShortSymbol {
        function: String,
        size: u64,
        beyond: u64,
    },
    AllocatedAtZero {
        section: String,
    },
    /// The section's contents are said to be in the image, which ends before them.
    MissingBytes {
        section: String,
    },
    /// A `DW_AT_high_pc` is a length, in a version of DWARF in which it is an address.
    LengthInOldDwarf {
        version: u16,
    },
    UnreadableDwarf {
        why: String,
    },
}

/// The part of a description that gives addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    Symbols,
    Sections,
    DebugInfo,
    LineTable,
    FrameRules,
}

/// An address that is said to have code, and has never been seen to, in a process that has JIT code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stray {
    pub at: Address,
    pub found: Found,
    /// Where the code is, if that is known.
    pub meant: Option<Address>,
}

/// What there is in place of the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// No process can have memory there.
    Impossible,
    Unmapped,
    /// Memory that cannot be run.
    Data,
    /// Memory that can be run, and holds only zeros.
    Blank,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallSite {
    pub at: Address,
    /// Where its function starts, and what that is called if the description says.
    pub start: Address,
    pub function: Option<String>,
    pub instruction: String,
}

/// Offsets of saved registers are from the canonical frame address, as they are in the rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mistake {
    /// The canonical frame address is said to be `base` plus so much. There is no `truth` if `base` points elsewhere.
    Frame {
        base: String,
        said: i64,
        truth: Option<i64>,
    },
    ReturnAddress {
        said: i64,
        truth: i64,
    },
    /// `None` stands for "still in the register".
    Saved {
        register: String,
        said: Option<i64>,
        truth: Option<i64>,
    },
}
