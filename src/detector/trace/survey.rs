//! What a GDB JIT list held when jitsan came to a process that was already running, or to its core.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::audit::{Damage, Flaw};
use super::image::Image;
use super::site::Site;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    /// It stands for the registrations, which nobody saw.
    pub site: Site,
    pub version: u32,
    /// In the order of the list, which has the newest first.
    pub entries: Vec<FoundEntry>,
    pub flaws: Vec<Flaw>,
    /// Links that are wrong just as they are between two stores of a change, which some thread may have been making.
    pub torn_links: Vec<Flaw>,
    /// The links have caught up with the hook's latest notice, and no thread has a call of the hook ahead of it.
    #[serde(default)]
    pub is_at_rest: bool,
    /// A thread may have linked the first entry, and not yet filled it in or withdrawn what it replaces.
    pub head_is_unsettled: bool,
    /// LLVM's listener, whose entries must never outlive their code, is in use.
    pub has_listener: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundEntry {
    pub entry: Address,
    pub image: Arc<Image>,
    pub damage: Option<Damage>,
    /// Some thread has a frame in its code.
    pub is_running: bool,
    /// All of its functions. Only `inspect` reads them.
    #[serde(skip)]
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub code: Range<Address>,
}
