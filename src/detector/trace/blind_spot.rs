//! The table of blind spots: the kinds of thing that can be found neither faulty nor sound.

macro_rules! blind_spots {
    ($($variant:ident = $id:literal, $what:literal, $why:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum BlindSpot { $($variant,)* }

        impl BlindSpot {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in reports and in suppression files, which never changes.
            pub fn id(self) -> &'static str {
                match self { $(Self::$variant => $id,)* }
            }

            /// What was not checked.
            pub(super) fn what(self) -> &'static str {
                match self { $(Self::$variant => $what,)* }
            }

            /// The reason. It is empty if each occurrence has a reason of its own.
            pub(super) fn why(self) -> &'static str {
                match self { $(Self::$variant => $why,)* }
            }
        }
    };
}

blind_spots! {
    // The run as a whole.
    TraceCut = "trace-cut", "the rest of the run", "";
    NewerRecords = "newer-records", "kinds of record", "";
    CoreCut = "core-cut", "the rest of the process's memory", "";
    Attached = "attached", "some of the state of the process that jitsan attached to",
        "its frees cannot be seen, nor its earlier keys and unwind tables";
    Unreadable = "unreadable", "files and processes", "";
    Stripped = "stripped", "stripped files", "";
    Outlived = "outlived", "the rest of what some processes did", "";
    Traced = "traced", "the rest of what some debugged processes did", "";
    Privileged = "privileged", "privileged programs", "";
    BreakpointsLost = "breakpoints-lost", "the rest of what some processes did",
        "they dropped or rewrote the pages of code that held jitsan's breakpoints";
    FiltersLost = "filters-lost", "the later frees or libraries of some processes",
        "they dropped or rewrote the pages of code that held jitsan's traps";
    Frees = "frees", "frees of keys, entries, images and code", "";

    // The GDB JIT interface.
    CutShort = "cut-short", "entries that were out of step with the hook, or badly linked, at the end",
        "a thread that was cut short may have been halfway through changing them";
    ListEnd = "list-end", "the last state of some lists",
        "their process or library was gone before they could be read again";
    LongList = "long-list", "the rest of some lists",
        "the list is longer than jitsan reads, or leads into memory that the core lacks";
    ChangedImage = "changed-image", "images that had been overwritten by the time of their withdrawal",
        "that is legal once the entry is unlinked, and nothing shows which came first";
    HugeImage = "huge-image", "the code ranges of some images, and changes past their first MiB", "";
    CustomFormat = "custom-format", "entries in a custom format",
        "their code ranges cannot be read, so one that outlives its code goes unnoticed";
    SamplesInUnreadEntries = "unread-entries", "whether debuggers name some samples",
        "they fell in no known entry, but the code of some entries could not be read";
    TornFork = "torn-fork", "calls of the hook in forked children",
        "the list was in the middle of a change, or already damaged, when the fork copied it";
    ForkWait = "fork-wait", "threads of forked children that were left waiting in code that registers",
        "nothing shows whether they were waiting for a lock that the parent held at the fork";
    FoldedHook = "folded-hook", "calls of the hook that announce nothing new",
        "the linker has folded the hook with another function, so a wrong or repeated notice looks like a call of that";
    FoldedHookRaces = "folded-hook-races", "races at the hook",
        "the linker has folded the hook with another function, which any thread may call";
    FewWatchpoints = "few-watchpoints", "stores to some descriptors",
        "the hardware has too few watchpoints, so a race on these could show only at the hook";
    ListenerKeys = "listener-keys", "the keys of LLVM's listener", "createGDBRegistrationListener has been stripped";
    ListenerMethods = "listener-methods", "methods of LLVM's listener", "";
    KeyFrees = "key-frees", "frees of listener keys", "";
    UnfinishedAtAttach = "unfinished-at-attach", "entries that were badly linked or unfinished when jitsan came",
        "a thread may have been halfway through changing them";
    ChangeAtAttach = "change-at-attach", "entries that were out of step with the hook",
        "they may belong to a change that was under way when jitsan attached";
    UnmappedCode = "unmapped-code", "entries whose code is not mapped",
        "a JIT may run its code in another process, or withdraw dead code only when it needs the place";
    UnmappedAtDetach = "unmapped-at-detach", "entries whose code had been unmapped",
        "their owners may have been about to withdraw them when jitsan detached";
    ImagesNotInCore = "not-in-core", "the images of some entries", "the core lacks their memory";

    CodeNotInCore = "code-not-in-core", "whether the code of some entries was still mapped", "the core lacks its memory";

    // Unwind tables.
    TableParts = "table-parts", "parts of some unwind tables", "";
    TableFrees = "table-frees", "frees of unwind tables and their code", "";
    TableEnd = "table-end", "the last state of some unwind tables", "their process was gone too soon";
    TablesAtFork = "tables-at-fork", "unwind tables that a forked child has deregistered",
        "another thread had just registered or deregistered them when the fork copied them";
    TablesAtAttach = "tables-at-attach", "unwind tables that were deregistered",
        "they may have been registered before jitsan attached";
    FailedThrow = "failed-throw", "throws that failed with JIT code on the stack",
        "its rules may be in a table that jitsan has not read, or they end the stack, as a fibre's do";

    // Perf maps and jitdumps.
    MapTooLarge = "map-too-large", "the end of a perf map", "";
    MapGone = "map-gone", "the lines of a perf map", "it was gone before it could be read";
    MapOpenedUnseen = "map-opened-unseen", "whether a perf map was truncated or shared",
        "it was not seen to be opened through the C library by its usual path";
    MapElsewhere = "map-elsewhere", "some perf maps", "their processes have a /tmp or process ids of their own";
    MapWrites = "map-writes", "writes of forked children to their parents' perf maps and jitdumps",
        "jitsan has no filter on the C library's write there";
    ManyNames = "many-names", "whether perf names some samples", "";
    DumpEnd = "dump-end", "the end of a jitdump", "a thread that was cut short may have been about to write more";
    DumpMapping = "dump-mapping", "whether perf would find a jitdump",
        "it was not seen to be mapped, but had been closed before any look at the mappings";
    DumpParts = "dump-parts", "parts of a jitdump", "";
}
