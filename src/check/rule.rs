//! The names that findings go by. They are part of the command's interface.

use std::fmt;

use serde::{Serialize, Serializer};

macro_rules! named {
    ($(#[$meta:meta])* enum $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant,)* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $text,)* })
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

named! {
    /// A rule comes before every rule that can follow from it.
    enum Rule {
        ListRace = "list-race",
        NotifyRace = "notify-race",
        KeyReused = "key-reused",
        HookMismatch = "hook-mismatch",
        BadDescriptor = "bad-descriptor",
        DuplicateRegister = "duplicate-register",
        ListCorrupt = "list-corrupt",
        MissedNotify = "missed-notify",
        UnknownUnregister = "unknown-unregister",
        StaleEntry = "stale-entry",
        CodeOverlap = "code-overlap",
        DuplicateImage = "duplicate-image",
        SplitDescriptor = "split-descriptor",
    }
}

named! {
    enum Severity {
        Error = "error",
        Warning = "warning",
    }
}

named! {
    /// Why a key was still in use.
    enum Cause {
        MissingFree = "missing-free",
        LateFree = "late-free",
    }
}
