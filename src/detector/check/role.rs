//! The table of roles: the parts that events play in a finding. Their names are in JSON reports.

use serde::{Deserialize, Serialize};

macro_rules! roles {
    ($($variant:ident = $verb:literal, $remark:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum Role { $($variant,)* }

        impl Role {
            /// What the thread does, and what is remarkable about that, if anything is.
            pub fn words(self) -> (&'static str, &'static str) {
                match self { $(Self::$variant => ($verb, $remark),)* }
            }
        }
    };
}

roles! {
    // The GDB JIT interface.
    Load = "loads", "";
    LoadAgain = "loads", "the same key";
    LoadMeanwhile = "loads", "meanwhile";
    Freed = "frees the memory", "still registered";
    LateFree = "frees its object", "too late";
    Destroyed = "destroys the listener", "";
    LateCall = "calls it", "too late";
    Holder = "calls the hook", "has the lock at the fork";
    Fork = "forks", "";
    Blocked = "waits for the lock in the child", "for ever";
    Hook = "calls the hook", "";
    Register = "registers", "";
    Listed = "registered", "";
    ListedOver = "registered", "over it";
    RegisterNext = "goes on to register", "";
    RegisterAgain = "registers", "again";
    RegisterOver = "registers", "over it";
    RegisterElsewhere = "registers", "in another descriptor";
    Unregister = "unregisters it", "";
    Noticed = "calls the hook", "first seen here";
    HeldAtWrite = "writes first_entry, and is held there", "";
    HeldAtHook = "calls the hook, and is held there", "";
    Write = "writes first_entry", "meanwhile";
    HookMeanwhile = "calls the hook", "meanwhile";

    // Unwind tables.
    RegisterFrames = "registers the unwind table", "";
    RegisterAmid = "registers", "amid its code";
    DeregisterFrames = "deregisters it", "";
    Unwind = "unwinds", "with that table still registered";
    Crash = "crashes", "";
    Throw = "throws through", "";

    // Perf maps and jitdumps.
    OpenDump = "opens the dump", "";
    OpenMap = "opens the map", "";
    TruncateMap = "truncates it", "";
    WriteMap = "writes to it", "from another process";

    // Samples.
    Run = "runs that code", "";
    RunMisnamed = "runs code", "under the wrong name";
}
