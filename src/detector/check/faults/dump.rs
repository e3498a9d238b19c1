//! The faults of jitdumps, and the words that explain them.

use std::mem::{Discriminant, discriminant};

use super::wording::{Explanation, say};
use crate::detector::check::rule::Rule;
use crate::detector::trace::{DumpFlaw, RulesFlaw};

const FAILS: &str = "`perf inject --jit` fails, so perf names no JIT code of any process in the recording";
const NOT_READ: &str = "`perf inject --jit` never reads the file, so perf shows that code as bare addresses";
const STOPS: &str = "`perf inject --jit` stops there without a word, so perf has no name for any later load";
const FIX_RECORDS: &str =
    "give total_size all of a record's bytes, write each record whole under one lock, and flush it";
const FIX_CLOCK: &str = "stamp each record with CLOCK_MONOTONIC in nanoseconds, and leave the header's flags 0";

#[derive(Clone, Copy, Debug)]
pub enum WrongTime {
    /// The header says that it is by the CPU's counter, and it is not.
    NotCounter,
    Future,
    BeforeProcess,
}

/// Each `name` and `example` is that of a load.
#[derive(Clone, Debug)]
pub enum DumpFault {
    Flawed(DumpFlaw),
    Clock { wrong: WrongTime, time: u64, name: String },
    RepeatedIndex { index: u64, name: String },
    UnknownMove { index: u64 },
    OtherProcess { said: u32, name: String },
    Truncated { example: String },
    Foreign { writer: u32, owner: u32 },
}

pub type DumpVariant = (Discriminant<DumpFault>, Option<Discriminant<DumpFlaw>>);

impl DumpFault {
    pub fn rule(&self) -> Rule {
        if matches!(self, Self::Truncated { .. } | Self::Foreign { .. }) { Rule::DumpLost } else { Rule::BadDump }
    }

    pub fn variant(&self) -> DumpVariant {
        (discriminant(self), if let Self::Flawed(flaw) = self { Some(discriminant(flaw)) } else { None })
    }

    /// Whether it is a reason why code has no name.
    pub fn hides_code(&self) -> bool {
        use DumpFlaw::{LinesAstray, OtherBytes, UnusableRules};
        !matches!(
            self,
            Self::RepeatedIndex { .. } | Self::Flawed(LinesAstray { .. } | UnusableRules { .. } | OtherBytes { .. })
        )
    }

    /// The names of the loads that it is about.
    pub fn names(&self) -> Vec<&str> {
        use DumpFlaw::{LinesAstray, OtherBytes, RulesOverCode, UnusableRules};
        match self {
            Self::Clock { name, .. }
            | Self::RepeatedIndex { name, .. }
            | Self::OtherProcess { name, .. }
            | Self::Truncated { example: name }
            | Self::Flawed(
                UnusableRules { name, .. } | OtherBytes { name } | LinesAstray { given_to: Some(name), .. },
            ) => {
                vec![name]
            }
            Self::Flawed(RulesOverCode { name, other }) => vec![name, other],
            Self::Flawed(_) | Self::UnknownMove { .. } | Self::Foreign { .. } => Vec::new(),
        }
    }

    pub fn explain(&self, path: &str) -> Explanation {
        match self {
            Self::Flawed(flaw) => explain_flaw(flaw, path),
            Self::Clock { wrong, time, name } => {
                let (what, effect) = match wrong {
                    WrongTime::NotCounter => (
                        "is not by the CPU's counter, as the header says that it is",
                        "`perf inject --jit` fails, or converts the times wrongly and leaves the samples without names",
                    ),
                    WrongTime::Future => (
                        "lies in the future by CLOCK_MONOTONIC",
                        "`perf inject --jit` maps the code only after all its samples, which get no name",
                    ),
                    WrongTime::BeforeProcess => (
                        "lies before its process began by CLOCK_MONOTONIC",
                        "`perf inject --jit` maps the code too early. If the process was forked during the recording, \
                         its samples get no name",
                    ),
                };
                say(format!("the load of {name} in {path} has the time {time}, which {what}"), effect, FIX_CLOCK)
            }
            Self::RepeatedIndex { index, name } => say(
                format!("the load of {name} in {path} has the index {index}, as an earlier one does"),
                "`perf inject --jit` writes both to one file, so the samples of the earlier one get the later one's name",
                "take code_index from one counter for the whole process",
            ),
            Self::UnknownMove { index } => say(
                format!("a move in {path} has the index {index}, which no load has"),
                "`perf inject --jit` maps a file there that it has not made, so the moved code has no name",
                "give a move the code_index of the load that it moves",
            ),
            Self::OtherProcess { said, name } => say(
                format!("the load of {name} in {path} has the ids of process {said}, which is not its writer"),
                "`perf inject --jit` maps the code into that other process, so its samples get no name",
                "put getpid() and gettid() into each load, and ask again after a fork",
            ),
            Self::Truncated { example } => say(
                format!("{path} was truncated or written over, and lost loads such as that of {example}"),
                "`perf inject --jit` never sees those loads, and stops where the first writer goes on at its old place",
                "have all the engines in a process share one writer, which opens the dump once",
            ),
            Self::Foreign { writer, owner } => say(
                format!("process {writer} wrote to {path}, which is the dump of process {owner}"),
                "`perf inject --jit` stops where two processes' records are interleaved, and keeps one load for each \
                 process id and index. So code gets another's name or none, unless each write has whole records with \
                 their writer's own ids",
                "after a fork, drop the inherited file and its buffer, and open and map jit-PID.dump with the child's id",
            ),
        }
    }
}

fn explain_flaw(flaw: &DumpFlaw, path: &str) -> Explanation {
    match flaw {
        DumpFlaw::NeverMapped => say(
            format!("{path} was never mapped as executable"),
            NOT_READ,
            "open it with O_RDWR, on a file system that is not noexec, and mmap its first page with PROT_READ | PROT_EXEC",
        ),
        DumpFlaw::Misnamed { expected } => say(
            format!("{path} is a jitdump, but perf looks only for one that is called {expected}"),
            NOT_READ,
            "call it jit-PID.dump, with the id of the process and not of a thread",
        ),
        DumpFlaw::NoHeader => say(
            format!("{path} ends before its header does"),
            FAILS,
            "write and flush the header when the file is opened",
        ),
        DumpFlaw::Magic => say(
            format!("{path} does not begin with a jitdump's magic number"),
            FAILS,
            "begin it with the 32-bit number 0x4A695444",
        ),
        DumpFlaw::Version(version) => {
            say(format!("the header of {path} has version {version}"), FAILS, "write version 1")
        }
        DumpFlaw::Flags(flags) => say(
            format!("the header of {path} has the flags {flags:#x}"),
            FAILS,
            "zero the whole header before filling it in",
        ),
        DumpFlaw::CutShort { offset, left } => say(
            format!("the record at offset {offset} in {path} is cut short: the file ends after {left} bytes of it"),
            "`perf inject --jit` drops that record, and any that it swallows, without a word",
            FIX_RECORDS,
        ),
        DumpFlaw::NoRecord { offset } => say(
            format!(
                "{path} has no record at offset {offset}, so the one before has the wrong size, or is interleaved with another"
            ),
            STOPS,
            FIX_RECORDS,
        ),
        DumpFlaw::SecondHeader { offset } => say(
            format!("{path} has a second header, at offset {offset}"),
            STOPS,
            "write a header only into an empty file",
        ),
        DumpFlaw::LoadsAfterClose { offset } => say(
            format!("{path} has loads after the record at offset {offset}, which closes it"),
            STOPS,
            "write JIT_CODE_CLOSE only when the process ends, or not at all",
        ),
        DumpFlaw::Malformed { offset } => say(
            format!("the fields of the record at offset {offset} in {path} do not fit into its size"),
            "`perf inject --jit` drops that record, or reads past its end and may crash",
            FIX_RECORDS,
        ),
        DumpFlaw::LinesAstray { meant, given_to } => {
            let fate = given_to.as_ref().map_or("are not followed by its load".to_owned(), |name| {
                format!("come before the load of {name}, and lie outside its code")
            });
            say(
                format!("the lines in {path} for the code at {meant} {fate}"),
                "`perf inject --jit` gives a line record to the next load, so that code has no source lines",
                "write each function's line record just before its own load, with the addresses at which the code runs",
            )
        }
        DumpFlaw::UnusableRules { name, why } => {
            let (what, fix) = match why {
                RulesFlaw::NoHeaderAtEnd => (
                    "does not end in an .eh_frame_hdr with a search table",
                    "put the .eh_frame first and the .eh_frame_hdr last, which is the order that perf reads",
                ),
                RulesFlaw::NoneForCode => (
                    "has no FDE for that code",
                    "write relative pointers as if the .eh_frame followed the code, whose size is rounded up to 8",
                ),
                RulesFlaw::NotMapped => {
                    ("has a mapped_size that leaves some of it out", "set mapped_size to the size of the data")
                }
            };
            say(
                format!("the unwind record for {name} in {path} {what}"),
                "`perf inject --jit` takes it, but call graphs by DWARF cannot use it, and lose that code's callers",
                fix,
            )
        }
        DumpFlaw::RulesOverCode { name, other } => say(
            format!("the unwind record for {name} in {path} is mapped over the code of {other}"),
            "`perf inject --jit` maps the rules just behind their code, so the later load takes the place of the earlier \
             one's rules or name",
            "leave as much room behind each function as its unwind record's mapped_size",
        ),
        DumpFlaw::OtherBytes { name } => say(
            format!("the load of {name} in {path} has other bytes than the code that ran there"),
            "`perf inject --jit` copies those bytes, so `perf annotate` shows other instructions than were run",
            "write the load once the code is final, and put the code at the very end of the record, after any padding",
        ),
    }
}
