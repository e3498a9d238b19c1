//! Every fault that can be found, with its rule and its severity.

mod description;
mod dump;
mod gdb;
mod perf;
mod unwind;
mod wording;

use std::mem::{Discriminant, discriminant};

pub use self::description::{Consumer, DescriptionFault, Gap};
use self::dump::DumpVariant;
pub use self::dump::{DumpFault, WrongTime};
pub use self::perf::{Misnaming, Overlap, PerfFault, way_out};
pub use self::unwind::FramesFault;
pub use self::wording::{Circumstances, Explanation};
use crate::detector::check::rule::{Cause, Rule, Severity};
use crate::detector::trace::{Address, Damage, Flaw, Untruth};

/// `name`, `old` and `new` say what the JIT code concerned is called.
#[derive(Clone, Debug)]
pub enum Fault {
    KeyReused {
        key: Address,
        cause: Cause,
        old: String,
        new: String,
    },
    /// `raced` says that another thread loaded through the listener before the notice came.
    KeyFreed {
        key: Address,
        cause: Cause,
        name: String,
        raced: bool,
    },
    /// `lasting` says that it mattered before the program was on its way out. `keyed` says that the entry came
    /// through LLVM's listener, and `withdrawn` that it was unregistered in the end.
    Stale {
        name: String,
        damage: Damage,
        lasting: bool,
        keyed: bool,
        withdrawn: bool,
    },
    Overlap {
        at: Address,
        old: String,
        new: String,
        keyed: bool,
    },
    DuplicateImage {
        name: String,
    },
    ListenerDestroyed {
        method: &'static str,
    },
    ForkLocked {
        holder: u32,
    },
    ListRace,
    NotifyRace,
    Broken(Flaw),
    UnreadableEntry {
        entry: Address,
    },
    UnreadableImage {
        image: Address,
        size: u64,
    },
    NeverLinked {
        name: String,
    },
    NeverUnlinked {
        entry: Address,
    },
    DuplicateRegister {
        name: String,
    },
    UnknownUnregister {
        entry: Address,
    },
    /// `hook_is_called` says that it was told of something else while these were in the list.
    JoinedSilently {
        names: Vec<String>,
        hook_is_called: bool,
    },
    LeftSilently {
        name: String,
    },
    /// The descriptor announces `entry`.
    HookNeverCalled {
        entry: Address,
    },
    BadVersion(u32),
    BadAction(u32),
    MalformedImage {
        image: Address,
        why: String,
    },
    HookMismatch {
        hook: String,
        descriptor: String,
    },
    /// `instead` is the file of the descriptor that is read, unless that is the same file.
    UnreadDescriptor {
        descriptor: String,
        instead: Option<String>,
    },
    ShadowedSymbols {
        file: String,
    },
    SplitDescriptor {
        first: String,
        second: String,
    },
    Frames(FramesFault),
    Perf(PerfFault),
    Dump {
        path: String,
        fault: DumpFault,
    },
    Description(DescriptionFault),
    TestLeak {
        test: String,
        name: String,
        keyed: bool,
    },
}

/// What tells a kind of fault from every other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Variant {
    Gdb(Discriminant<Fault>),
    Frames(Discriminant<FramesFault>),
    /// The ways to lose lines are one kind, and each way to waste one is another.
    Perf(Rule, Option<Discriminant<PerfFault>>),
    Dump(DumpVariant),
    Untrue(Consumer, Discriminant<Untruth>),
    Description(Consumer, Rule),
}

impl Fault {
    pub fn rule(&self) -> Rule {
        match self {
            Self::KeyReused { .. } => Rule::KeyReused,
            Self::KeyFreed { .. } => Rule::KeyFreed,
            Self::Stale { .. } => Rule::StaleEntry,
            Self::Overlap { .. } => Rule::CodeOverlap,
            Self::DuplicateImage { .. } => Rule::DuplicateImage,
            Self::ListenerDestroyed { .. } => Rule::ListenerDestroyed,
            Self::ForkLocked { .. } => Rule::ForkLocked,
            Self::ListRace => Rule::ListRace,
            Self::NotifyRace => Rule::NotifyRace,
            Self::Broken(_)
            | Self::UnreadableEntry { .. }
            | Self::UnreadableImage { .. }
            | Self::NeverLinked { .. }
            | Self::NeverUnlinked { .. } => Rule::ListCorrupt,
            Self::DuplicateRegister { .. } => Rule::DuplicateRegister,
            Self::UnknownUnregister { .. } => Rule::UnknownUnregister,
            Self::JoinedSilently { .. } | Self::LeftSilently { .. } | Self::HookNeverCalled { .. } => {
                Rule::MissedNotify
            }
            Self::BadVersion(_) | Self::BadAction(_) | Self::MalformedImage { .. } => Rule::BadDescriptor,
            Self::HookMismatch { .. } => Rule::HookMismatch,
            Self::UnreadDescriptor { .. } | Self::ShadowedSymbols { .. } => Rule::UnreadDescriptor,
            Self::SplitDescriptor { .. } => Rule::SplitDescriptor,
            Self::Frames(fault) => fault.rule(),
            Self::Perf(fault) => fault.rule(),
            Self::Dump { fault, .. } => fault.rule(),
            Self::Description(fault) => fault.rule(),
            Self::TestLeak { .. } => Rule::TestLeak,
        }
    }

    pub fn severity(&self) -> Severity {
        match self {
            Self::KeyFreed { raced: false, .. }
            | Self::Stale { lasting: false, .. }
            | Self::DuplicateImage { .. }
            | Self::SplitDescriptor { .. }
            | Self::TestLeak { .. } => Severity::Warning,
            Self::Frames(fault) => fault.severity(),
            Self::Description(fault) => fault.severity(),
            Self::Perf(_) | Self::Dump { .. } => Severity::Warning,
            _ => Severity::Error,
        }
    }

    pub fn variant(&self) -> Variant {
        match self {
            Self::Frames(fault) => Variant::Frames(discriminant(fault)),
            Self::Perf(fault) => {
                Variant::Perf(fault.rule(), (fault.rule() == Rule::BadPerfMap).then(|| discriminant(fault)))
            }
            Self::Dump { fault, .. } => Variant::Dump(fault.variant()),
            Self::Description(DescriptionFault::Untrue { consumer, untruth, .. }) => {
                Variant::Untrue(*consumer, discriminant(untruth))
            }
            Self::Description(fault) => Variant::Description(fault.consumer(), fault.rule()),
            _ => Variant::Gdb(discriminant(self)),
        }
    }

    /// The JIT function by which suppressions can tell it from others that have the same stacks.
    pub fn subject(&self) -> Option<&str> {
        if let Self::Perf(PerfFault::Overlap { example, is_named: true, .. }) = self {
            Some(&example.new)
        } else {
            None
        }
    }

    /// The map lines or dump loads that it is about: each one's name, and an address in its code if that is known.
    pub fn perf_names(&self) -> Vec<(&str, Option<Address>)> {
        match self {
            Self::Perf(fault) => fault.names(),
            Self::Dump { fault, .. } => Vec::from_iter(fault.names().into_iter().map(|name| (name, None))),
            Self::Description(DescriptionFault::Untrue { consumer: Consumer::Perf, name, .. }) => vec![(name, None)],
            _ => Vec::new(),
        }
    }

    /// Whether it is a reason why code has no name.
    pub fn hides_code(&self) -> bool {
        match self {
            Self::Description(fault) => fault.hides_code(),
            Self::Dump { fault, .. } => fault.hides_code(),
            _ => false,
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        if let Self::KeyReused { cause, .. } | Self::KeyFreed { cause, .. } = self { Some(*cause) } else { None }
    }

    /// Whether the entry at fault is still listed though its code has gone.
    pub fn has_lost_code(&self) -> bool {
        matches!(
            self,
            Self::KeyReused { cause: Cause::MissingFree, .. }
                | Self::Overlap { .. }
                | Self::Stale { damage: Damage::CodeUnmapped | Damage::ImageUnmapped, .. }
        )
    }
}
