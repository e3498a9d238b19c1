//! What happens to a GDB JIT list, and in the LLVM listener that writes it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::audit::{Audit, Damage, Ending, Moment};
use super::image::Image;
use super::site::{Frame, Module, Site};
use super::survey::{FoundEntry, Survey};
use super::untruth::Untruth;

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
    /// The list was in use before jitsan came.
    Found(Survey),
    /// A change may have been under way at that time. The audit that follows has found these to be out of step, and
    /// later audits take them as it found them.
    Settled { site: Site, joined: Vec<FoundEntry>, left: Vec<Address> },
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
    /// Debuggers find names for this code by the entry's image, which is not the code that the image is meant for.
    Names { entry: Address, code: Vec<Range<Address>> },
    /// A registered entry's image was compared with its code.
    Untrue { entry: Address, untruth: Untruth },
    /// The whole list was compared with what had been announced.
    Audit(Audit),
    /// Two threads were stopped at the same time, each at a point that the other's lock should have kept it from.
    Met { held: (Point, Site), arrived: (Point, Site) },

    /// The latest audit has seen the list's last state. `Closed` comes next.
    Ended(Ending),
    /// The list is gone with its library or its process, or is out of sight.
    Closed,
}

impl Observation {
    pub fn sites(&mut self) -> impl Iterator<Item = &mut Site> {
        let sites = match self {
            Self::Hook { site, .. }
            | Self::Found(Survey { site, .. })
            | Self::Settled { site, .. }
            | Self::WrongHook { site, .. }
            | Self::Unread { site, .. }
            | Self::Shadowed { site }
            | Self::Freeing { site, .. }
            | Self::AbortedLoad { site, .. }
            | Self::Freed { site, .. }
            | Self::Audit(Audit { moment: Moment::Hook { site, .. }, .. }) => [Some(site), None],
            Self::AfterDestructor { destroyed, site, .. } => [Some(destroyed), Some(site)],

            Self::Met { held, arrived } => [Some(&mut held.1), Some(&mut arrived.1)],
            Self::Opened { .. }
            | Self::Forked { .. }
            | Self::Released { .. }
            | Self::Names { .. }
            | Self::Untrue { .. }
            | Self::Audit(_)
            | Self::Ended(_)
            | Self::Closed => [None, None],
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
        /// Its image is not what was announced, and no free or audit has shown that.
        #[serde(default)]
        image_has_changed: bool,
        /// Its code is mapped, and begins as it did when the entry was announced.
        #[serde(default)]
        code_is_unchanged: bool,
    },
    Nothing,
    Invalid {
        action: u32,
    },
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

/// Where a thread can be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    /// Just after a store to `first_entry`.
    Write,
    Hook,
}
