//! The faults of unwind tables, and the words that explain them.

use super::wording::{Circumstances, Explanation, say};
use crate::detector::check::rule::{Rule, Severity};
use crate::detector::trace::{Address, Loss, UnwinderKind};

/// `name`, `old` and `new` say what a table is called. `twin` is the stack that has registered a debugger's entry for
/// the table's code, if that is still listed too.
#[derive(Clone, Debug)]
pub enum FramesFault {
    /// `matters` says that something could have unwound since.
    Stale {
        name: String,
        loss: Loss,
        kind: UnwinderKind,
        matters: bool,
        withdrawn: bool,
        twin: Option<u64>,
    },
    Overlap {
        at: Address,
        old: String,
        new: String,
        kind: UnwinderKind,
        twin: Option<u64>,
    },
    /// Two FDEs of one table cover `at`.
    OverlapWithin {
        at: Address,
        name: String,
    },
    /// No FDEs overlap, but each table has code between the other's first function and its last.
    Interleaved {
        at: Address,
        old: String,
        new: String,
    },
    Unterminated {
        name: String,
        kind: UnwinderKind,
    },
    Malformed {
        name: String,
        offset: u64,
        why: String,
        kind: UnwinderKind,
    },
    /// libgcc was given the FDEs of one table one by one.
    EachFde {
        name: String,
        kind: UnwinderKind,
    },
    /// libunwind was given a table in place of an FDE.
    WholeTable {
        name: String,
    },
    UnknownWithdrawal {
        start: Address,
        is_repeated: bool,
        kind: UnwinderKind,
    },
}

const FIX_RUNTIME_DYLD: &str = "call deregisterEHFrames() on the memory manager before it is destroyed, since its \
                                destructor frees the table and does not deregister it";
const FIX_DEREGISTER: &str = "call __deregister_frame with the same pointer before the table or its code is changed, \
                              freed or used again";
const FIX_TOO_LATE: &str = "the table is deregistered, but too late: do that first, and free afterwards";
const FIX_CONTIGUOUS: &str = "keep all the code of one table together, or register a table for each contiguous part";
const FIX_RESERVE: &str = "have the memory manager reserve one block for each object, as SectionMemoryManager does with \
                           its ReserveAlloc argument, or use JITLink";
const FIX_UNIT: &str = "ask which unwinder the process has, as with dlsym(RTLD_DEFAULT, \"__unw_add_dynamic_fde\"): \
                        give libgcc the whole table once, and LLVM's libunwind each FDE";

impl FramesFault {
    pub fn rule(&self) -> Rule {
        match self {
            Self::Stale { .. } => Rule::StaleFrames,
            Self::Overlap { .. } | Self::OverlapWithin { .. } | Self::Interleaved { .. } => Rule::FramesOverlap,
            _ => Rule::BadFrames,
        }
    }

    pub fn severity(&self) -> Severity {
        if matches!(self, Self::Stale { matters: false, .. }) { Severity::Warning } else { Severity::Error }
    }

    pub fn twin(&self) -> Option<u64> {
        if let Self::Stale { twin, .. } | Self::Overlap { twin, .. } = self { *twin } else { None }
    }

    pub fn explain(&self, seen: Circumstances) -> Explanation {
        use UnwinderKind::{Libunwind, NewLibgcc, OldLibgcc, WithoutRegistration};
        let fix_leak = if seen.is_runtime_dylds { FIX_RUNTIME_DYLD } else { FIX_DEREGISTER };
        let when_read = |kind: &_| match kind {
            OldLibgcc => "this libgcc reads it at the next exception anywhere in the process",
            NewLibgcc => "this libgcc reads it at once",
            Libunwind | WithoutRegistration => "LLVM's libunwind reads it at once",
        };
        match self {
            Self::Stale { name, loss, kind, withdrawn, .. } => {
                let what = match loss {
                    Loss::TableFreed => "it was freed",
                    Loss::TableUnmapped => "it was unmapped",
                    Loss::TableChanged | Loss::Terminator => "it was changed or freed",
                    Loss::CodeFreed => "its code was freed",
                    Loss::CodeUnmapped => "its code was unmapped",
                };
                let effect = match (loss, kind) {
                    (Loss::CodeFreed | Loss::CodeUnmapped, _) => {
                        "code that lands there is unwound by the old code's rules"
                    }
                    (_, NewLibgcc) if *withdrawn => {
                        "this libgcc walks every FDE of a table to deregister it, so it reads the lost memory, and \
                         crashes or keeps a dangling record"
                    }
                    (_, OldLibgcc) => {
                        "this libgcc may read the lost memory at any later exception, anywhere in the process, and \
                         crash"
                    }
                    _ => "the unwinder reads the lost memory when it meets code at the old addresses, and may crash",
                };
                say(
                    format!("{name} was still registered when {what}"),
                    effect,
                    if *withdrawn { FIX_TOO_LATE } else { fix_leak },
                )
            }
            Self::Overlap { at, old, new, kind, .. } => say(
                format!("{new} covers the code at {at}, and {old} still does"),
                match kind {
                    OldLibgcc => {
                        "this libgcc takes whichever it meets first, and the old rules unwind new code wrongly"
                    }
                    NewLibgcc => "this libgcc keeps only one of the two, and may abort when the other is deregistered",
                    Libunwind | WithoutRegistration => {
                        "LLVM's libunwind takes the older, whose rules unwind new code wrongly"
                    }
                },
                fix_leak,
            ),
            Self::OverlapWithin { at, name } => say(
                format!("{name} has two FDEs that cover the code at {at}"),
                "the unwinder takes whichever its search meets first, so it may unwind by another function's rules",
                "give each FDE the exact length of its own function",
            ),
            Self::Interleaved { at, old, new } => say(
                format!("the code of {new} is interleaved with that of {old}, from {at} on"),
                "libgcc looks an address up in one table only, which it picks by the span from the first function to \
                 the last. Unwinding stops at some of these functions, and a throw through one terminates",
                if seen.is_runtime_dylds { FIX_RESERVE } else { FIX_CONTIGUOUS },
            ),
            Self::Unterminated { name, kind } => say(
                format!("{name} does not end with a zero word of its own"),
                &format!("{}, takes whatever follows it for more records, and may crash", when_read(kind)),
                "put four zero bytes after the last FDE, and keep them for as long as the table is registered",
            ),
            Self::Malformed { name, offset, why, kind } => say(
                format!("{name} is malformed at offset {offset}: {why}"),
                &format!("{}, and may crash, abort or ignore it", when_read(kind)),
                "finish the table before registering it, and pass the address of its first record",
            ),
            Self::EachFde { name, kind } => say(
                format!("{name} starts at an FDE of another table, but libgcc takes a whole table in one call"),
                match kind {
                    OldLibgcc => {
                        "this libgcc reads on to the terminator from each, so its work grows with the square of their \
                         number; libgcc 13 and later abort or stop unwinding early"
                    }
                    _ => {
                        "this libgcc reads on to the terminator from each, and with their ranges overlapping it \
                         aborts or stops unwinding early"
                    }
                },
                FIX_UNIT,
            ),
            Self::WholeTable { name } => say(
                format!("{name} starts with a CIE, but LLVM's libunwind takes one FDE in each call"),
                "libunwind prints \"FDE is really a CIE\" and registers nothing, so unwinding stops at this code",
                FIX_UNIT,
            ),
            Self::UnknownWithdrawal { start, is_repeated, kind } => say(
                format!(
                    "the unwind table at {start} was deregistered {}",
                    if *is_repeated { "twice" } else { "and had not been registered" }
                ),
                match kind {
                    Libunwind => {
                        "LLVM's libunwind ignores the call, so any table that was meant stays registered; libgcc \
                         would abort"
                    }
                    _ => "libgcc finds no such table, and aborts",
                },
                "deregister each table once, with the very pointer that registered it",
            ),
        }
    }
}
