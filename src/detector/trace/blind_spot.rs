//! The table of blind spots: the kinds of thing that can be found neither faulty nor sound.

macro_rules! blind_spots {
    ($($variant:ident = $id:literal, $what:literal, $why:literal, $advice:expr;)*) => {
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

            /// What the user can do to have it checked.
            pub fn advice(self) -> &'static str {
                match self { $(Self::$variant => $advice,)* }
            }
        }
    };
}

impl BlindSpot {
    pub fn with_id(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|spot| spot.id() == id)
    }
}

const START_IT: &str = "Start the program under `jitsan check` instead of attaching";
const JOIN_THREADS: &str = "Join the threads that compile before the program exits";
const FORK_IN_PEACE: &str = "Fork only while no other thread is loading or freeing code";
const EXIT_NORMALLY: &str = "Have the process end by `exit`, or by the C library's `execve`";
const KEEP_CODE: &str = "Turn off whatever remaps the program's own code, such as moving it to huge pages";
const PLAIN_ALLOCATOR: &str = "Run it with the C library's malloc, or keep the allocator's symbols";
const DO_NOT_FOLD: &str = "Link without --icf, or give __jit_debug_register_code a body of its own";
const FULL_CORE: &str = "Write 0x3f to /proc/PID/coredump_filter before the core is made";
const TRY_AGAIN: &str = "Look again while the program is not compiling";
const SMALLER_RUN: &str = "Check a run that compiles less";

blind_spots! {
    // The run as a whole.
    TraceCut = "trace-cut", "the rest of the run", "", "Record the trace again, and let jitsan finish";
    NewerRecords = "newer-records", "some kinds of record", "", "Open it with the jitsan that wrote it";
    CoreCut = "core-cut", "the rest of the process's memory", "", "Raise `ulimit -c`, and make the core again";
    Attached = "attached", "some of the state of the process that jitsan attached to",
        "its frees cannot be seen, nor its earlier keys and unwind tables", START_IT;
    Unreadable = "unreadable", "any JIT", "", "If it has none, pass --skip-children; jitsan reads only 64-bit programs";
    Stripped = "stripped", "any JIT", "its symbols are stripped", "Keep the symbols, or install the debug files";
    Outlived = "outlived", "the rest of the run", "it outlived the program", "Pass --wait-for-children";
    Traced = "traced", "the rest of the run", "a debugger asked to trace it, and a process can have one tracer only",
        "Run it without the debugger";
    Privileged = "privileged", "any JIT", "it gets its privileges only without a tracer", "Run jitsan as root";
    BreakpointsLost = "breakpoints-lost", "the rest of the run",
        "it dropped or rewrote the pages of code that held jitsan's breakpoints", KEEP_CODE;
    FiltersLost = "filters-lost", "later frees or libraries",
        "it dropped or rewrote the pages of code that held jitsan's traps", KEEP_CODE;
    Frees = "frees", "frees of keys, entries, images and code", "", PLAIN_ALLOCATOR;

    // The GDB JIT interface.
    CutShort = "cut-short", "entries that were out of step with the hook, or badly linked, at the end",
        "a thread that was cut short may have been halfway through changing them", JOIN_THREADS;
    ListEnd = "list-end", "the last state of some lists",
        "their process or library was gone before they could be read again", EXIT_NORMALLY;
    LongList = "long-list", "the rest of some lists",
        "the list is longer than jitsan reads, or leads into memory that the core lacks", START_IT;
    ChangedImage = "changed-image", "images that had been overwritten by the time of their withdrawal",
        "that is legal once the entry is unlinked, and nothing shows which came first",
        "Leave an image as it is until __jit_debug_register_code has returned";
    HugeImage = "huge-image", "the code ranges of some images, and changes past their first MiB", "",
        "Register the code in smaller objects";
    CustomFormat = "custom-format", "entries in a custom format",
        "their code ranges cannot be read, so one that outlives its code goes unnoticed",
        "Register ELF objects if the JIT can";
    SamplesInUnreadEntries = "unread-entries", "whether debuggers name some samples",
        "they fell in no known entry, but the code of some entries could not be read",
        "Register ELF objects with a symbol for each function";
    TornFork = "torn-fork", "calls of the hook in forked children",
        "the list was in the middle of a change, or already damaged, when the fork copied it", FORK_IN_PEACE;
    ForkWait = "fork-wait", "threads of forked children that were left waiting in code that registers",
        "nothing shows whether they were waiting for a lock that the parent held at the fork", FORK_IN_PEACE;
    FoldedHook = "folded-hook", "calls of the hook that announce nothing new",
        "the linker has folded the hook with another function, so a wrong or repeated notice looks like a call of that",
        DO_NOT_FOLD;
    FoldedHookRaces = "folded-hook-races", "races at the hook",
        "the linker has folded the hook with another function, which any thread may call", DO_NOT_FOLD;
    FewWatchpoints = "few-watchpoints", "stores to some descriptors",
        "the hardware has too few watchpoints, so a race on these could show only at the hook",
        "Check a run that loads at most four JITs";
    ListenerKeys = "listener-keys", "the keys of LLVM's listener", "createGDBRegistrationListener has been stripped",
        "Keep that symbol, or install the debug file";
    ListenerMethods = "listener-methods", "methods of LLVM's listener", "", KEEP_CODE;
    KeyFrees = "key-frees", "frees of listener keys", "", PLAIN_ALLOCATOR;
    UnfinishedAtAttach = "unfinished-at-attach", "entries that were badly linked or unfinished when jitsan came",
        "a thread may have been halfway through changing them", TRY_AGAIN;
    ChangeAtAttach = "change-at-attach", "entries that were out of step with the hook",
        "they may belong to a change that was under way when jitsan attached", TRY_AGAIN;
    UnmappedCode = "unmapped-code", "entries whose code is not mapped",
        "a JIT may run its code in another process, or withdraw dead code only when it needs the place", START_IT;
    UnmappedAtDetach = "unmapped-at-detach", "entries whose code had been unmapped",
        "their owners may have been about to withdraw them when jitsan detached", TRY_AGAIN;
    ImagesNotInCore = "not-in-core", "the images of some entries", "the core lacks their memory", FULL_CORE;
    CodeNotInCore = "code-not-in-core", "whether the code of some entries was still mapped",
        "the core lacks its memory", FULL_CORE;

    // Unwind tables.
    TableParts = "table-parts", "parts of some unwind tables", "", "Pass each object's .eh_frame to __register_frame";
    TableFrees = "table-frees", "frees of unwind tables and their code", "", PLAIN_ALLOCATOR;
    TableEnd = "table-end", "the last state of some unwind tables", "their process was gone too soon", EXIT_NORMALLY;
    TablesAtFork = "tables-at-fork", "unwind tables that a forked child has deregistered",
        "another thread had just registered or deregistered them when the fork copied them", FORK_IN_PEACE;
    TablesAtAttach = "tables-at-attach", "unwind tables that were deregistered",
        "they may have been registered before jitsan attached", START_IT;
    FailedThrow = "failed-throw", "throws that failed with JIT code on the stack",
        "its rules may be in a table that jitsan has not read, or they end the stack, as a fibre's do",
        "Stop at that throw in gdb, and see where its backtrace ends";

    // Perf maps and jitdumps.
    MapTooLarge = "map-too-large", "the end of a perf map", "", SMALLER_RUN;
    MapGone = "map-gone", "the lines of a perf map", "it was gone before it could be read",
        "Leave the map in place until its process has ended";
    MapOpenedUnseen = "map-opened-unseen", "whether a perf map was truncated or shared",
        "it was not seen to be opened through the C library by its usual path",
        "Start the program under `jitsan check`, and open the map with open or fopen";
    MapElsewhere = "map-elsewhere", "some perf maps", "their processes have a /tmp or process ids of their own",
        "Run jitsan inside the container";
    MapWrites = "map-writes", "writes of forked children to their parents' perf maps and jitdumps",
        "jitsan could not watch the C library's write there", START_IT;
    ManyNames = "many-names", "whether perf names some samples", "", SMALLER_RUN;
    DumpEnd = "dump-end", "the end of a jitdump", "a thread that was cut short may have been about to write more",
        JOIN_THREADS;
    DumpMapping = "dump-mapping", "whether perf would find a jitdump",
        "it was not seen to be mapped, but had been closed before any look at the mappings",
        "Map it with the C library's mmap, and keep the mapping";
    DumpParts = "dump-parts", "parts of a jitdump", "", SMALLER_RUN;
}
