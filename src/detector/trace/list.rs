//! What happens to a GDB JIT list, and in the LLVM listener that writes it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::site::{Frame, Module, Site};

/// One descriptor in one address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ListId(pub u64);

/// An `ObjectKey` given to one of LLVM's GDB listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ListenerKey {
    pub listener: Address,
    pub key: Address,
}

/// Something that happened to a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListEvent {
    pub list: ListId,
    pub what: Observation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    /// Comes before a list's other events. `owner` defines the descriptor.
    Opened { process: u32, owner: Arc<Module> },
    /// Takes the place of `Opened` for the copy of `parent` in the child of a fork.
    Forked { process: u32, parent: ListId },
    /// The hook was called.
    Hook { site: Site, version: u32, notice: Notice },
    /// The call that follows was to a hook that debuggers do not pair with this descriptor.
    WrongHook { site: Site, hook: Arc<Module> },
    /// The registration that follows is in a descriptor that no debugger reads. They read the one in `instead`.
    Unread { site: Site, instead: Arc<Module> },
    /// No debugger finds the symbols of the registration that follows, since their file's symbol table lacks one.
    Shadowed { site: Site },
    /// `notifyFreeingObject` was called.
    Freeing { site: Site, key: ListenerKey },
    /// That call has reached the hook, so the listener has let go of the key, whatever the descriptor said there.
    Released { key: ListenerKey },
    /// The program aborted inside `notifyObjectLoaded`.
    AbortedLoad { site: Site, key: ListenerKey },
    /// One of the listener's two methods was called after its destructor had returned.
    AfterDestructor { destroyed: Site, site: Site, key: ListenerKey, is_free: bool },
    /// The program gave back the memory of one part of a registered entry. `linked` says that the list led to it.
    Freed { site: Site, entry: Address, part: Part, how: Release, linked: bool },
    /// The whole list was compared with what had been announced.
    Audit(Audit),
    /// Two threads were stopped at the same time, each at a point that the other's lock should have kept it from.
    Met { held: (Point, Site), arrived: (Point, Site) },
    /// A thread of a forked child ended, or was let go, as it waited for a registration lock. `holder` is a call of
    /// the hook by the thread that had the lock at the fork.
    ForkLocked { holder: Site, fork: Site, blocked: Site },
    /// The latest audit has seen the list's last state. `Closed` comes next.
    Ended(Ending),
    /// The list is gone with its library or its process, or is out of sight.
    Closed,
}

impl Observation {
    pub fn sites(&mut self) -> impl Iterator<Item = &mut Site> {
        let sites = match self {
            Self::Hook { site, .. }
            | Self::WrongHook { site, .. }
            | Self::Unread { site, .. }
            | Self::Shadowed { site }
            | Self::Freeing { site, .. }
            | Self::AbortedLoad { site, .. }
            | Self::Freed { site, .. }
            | Self::Audit(Audit { moment: Moment::Hook { site, .. }, .. }) => [Some(site), None, None],
            Self::AfterDestructor { destroyed, site, .. } => [Some(destroyed), Some(site), None],
            Self::ForkLocked { holder, fork, blocked } => [Some(holder), Some(fork), Some(blocked)],
            Self::Met { held, arrived } => [Some(&mut held.1), Some(&mut arrived.1), None],
            Self::Opened { .. }
            | Self::Forked { .. }
            | Self::Released { .. }
            | Self::Audit(_)
            | Self::Ended(_)
            | Self::Closed => [None, None, None],
        };
        sites.into_iter().flatten()
    }
}

/// What the descriptor said at the hook.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Register {
        entry: Address,
        /// `None` if the entry itself could not be read.
        image: Option<Arc<Image>>,
        key: Option<ListenerKey>,
        /// The code that asked for this: the caller of LLVM's listener, or else the caller of the hook.
        origin: Option<Frame>,
    },
    Unregister {
        entry: Address,
        /// Damage that was done before this call and that matters to it.
        damage: Option<Damage>,
    },
    Nothing,
    Invalid {
        action: u32,
    },
}

/// An entry's image as it was when it was announced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    pub address: Address,
    pub size: u64,
    pub fingerprint: u64,
    #[serde(default)]
    pub format: Format,
    pub code: Vec<Range<Address>>,
    /// The first few of the functions that it defines.
    pub functions: Vec<String>,
    pub function_count: usize,
    pub defect: Option<ImageDefect>,
}

impl Image {
    /// What to call its code.
    pub fn name(&self) -> String {
        match (self.functions.first(), self.function_count) {
            (None, _) => format!("the image at {}", self.address),
            (Some(only), ..=1) => only.clone(),
            (Some(first), count) => format!("{first} (and {} more)", count - 1),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Elf,
    /// That of Erlang's JIT, which describes each load of a module once.
    Beam,
    /// It is for a custom reader, and says nothing to us.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageDefect {
    /// Some of the memory that the entry names is not there.
    Unreadable,
    /// It begins as ELF does, and then is not.
    Malformed(String),
}

/// The memory that a registration depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// What the key that LLVM's listener was given points at.
    Key,
    Entry,
    Image,
    Code,
}

/// How memory was given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    /// By `free`, `realloc` or an `operator delete`.
    Heap,
    Unmap,
}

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
    /// Version 1 has this for `Last` and `Ended`. It says whether some thread was running, and how many were killed.
    End { running: bool, interrupted: usize },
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

/// Where a thread can be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    /// Just after a store to `first_entry`.
    Write,
    Hook,
}
