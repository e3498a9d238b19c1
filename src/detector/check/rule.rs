//! The names that findings go by. They are part of the command's interface.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! named {
    ($(#[$meta:meta])* enum $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name { $(#[serde(rename = $text)] $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

named! {
    /// A rule comes before every rule that can follow from it.
    enum Rule {
        ListRace = "list-race",
        NotifyRace = "notify-race",
        ListenerDestroyed = "listener-destroyed",
        ForkLocked = "fork-locked",
        KeyReused = "key-reused",
        KeyFreed = "key-freed",
        HookMismatch = "hook-mismatch",
        UnreadDescriptor = "unread-descriptor",
        BadDescriptor = "bad-descriptor",
        DuplicateRegister = "duplicate-register",
        ListCorrupt = "list-corrupt",
        MissedNotify = "missed-notify",
        UnknownUnregister = "unknown-unregister",
        StaleEntry = "stale-entry",
        CodeOverlap = "code-overlap",
        DuplicateImage = "duplicate-image",
        BadFrames = "bad-frames",
        StaleFrames = "stale-frames",
        FramesOverlap = "frames-overlap",
        MisplacedCode = "misplaced-code",
        WrongFrames = "wrong-frames",
        MissingFrames = "missing-frames",
        BadImage = "bad-image",
        PerfMapLost = "perf-map-lost",
        BadPerfMap = "bad-perf-map",
        PerfOverlap = "perf-overlap",
        DumpLost = "dump-lost",
        BadDump = "bad-dump",
        UndescribedCode = "undescribed-code",
        SplitDescriptor = "split-descriptor",
        TestLeak = "test-leak",
    }
}

named! {
    enum Severity {
        Error = "error",
        Warning = "warning",
    }
}

named! {
    /// Why a key was still registered.
    enum Cause {
        MissingFree = "missing-free",
        LateFree = "late-free",
    }
}

impl Rule {
    pub fn is_race(self) -> bool {
        matches!(self, Self::ListRace | Self::NotifyRace)
    }

    /// Whether its stacks are a matter of chance, and differ from run to run.
    pub fn has_chance_stacks(self) -> bool {
        self.is_race() || self == Self::UndescribedCode
    }

    /// Whether it is any of the things that code which is left registered can lead to, depending on what comes next.
    pub(super) fn may_follow_a_leak(self) -> bool {
        self.shows_a_leak() || self.shows_a_leaked_table() || matches!(self, Self::DuplicateImage | Self::TestLeak)
    }

    /// Whether it is one of the ways in which an entry that was left behind comes to light.
    pub fn shows_a_leak(self) -> bool {
        matches!(self, Self::KeyReused | Self::KeyFreed | Self::StaleEntry | Self::CodeOverlap)
    }

    /// The same for an unwind table.
    pub fn shows_a_leaked_table(self) -> bool {
        matches!(self, Self::StaleFrames | Self::FramesOverlap)
    }
}
