//! The faults of perf maps, and the words that explain them.

use super::wording::{Explanation, say};
use crate::detector::check::rule::Rule;
use crate::detector::trace::Address;

#[derive(Clone, Debug)]
pub enum PerfFault {
    Overlap {
        map: u32,
        at: Address,
        old: String,
        new: String,
    },
    /// `example` is the name in one of the lines that were lost.
    Truncated {
        map: u32,
        lines: usize,
        example: String,
    },
    Foreign {
        map: u32,
        writer: u32,
    },
    /// These four are about `count` lines, such as `example`.
    Unparsed {
        count: u64,
        example: String,
    },
    ShortName {
        count: u64,
        example: String,
    },
    Empty {
        count: u64,
        example: String,
    },
    InFile {
        count: u64,
        example: String,
        file: String,
    },
}

const BARE_ADDRESSES: &str = "perf shows the samples in that code as bare addresses";

fn lines(count: u64) -> String {
    if count == 1 { "1 line".to_owned() } else { format!("{count} lines") }
}

impl PerfFault {
    pub fn rule(&self) -> Rule {
        match self {
            Self::Overlap { .. } => Rule::PerfOverlap,
            Self::Truncated { .. } | Self::Foreign { .. } => Rule::PerfMapLost,
            Self::Unparsed { .. } | Self::ShortName { .. } | Self::Empty { .. } | Self::InFile { .. } => {
                Rule::BadPerfMap
            }
        }
    }

    pub fn explain(&self) -> Explanation {
        match self {
            Self::Overlap { map, at, old, new } => say(
                format!("perf-{map}.map calls the code at {at} both {old} and {new}"),
                "a map cannot say that code has gone, so perf gives the samples of both to one of them",
                "give each address one name: leave aliases out, and do not use a code address again while the map is \
                 on. A jitdump file has timestamps, and allows reuse",
            ),
            Self::Truncated { map, lines, example } => say(
                format!("perf-{map}.map was truncated, and lost {lines} of its lines, such as that of {example}"),
                BARE_ADDRESSES,
                "open the map once for the whole process, or with O_APPEND and without O_TRUNC",
            ),
            Self::Foreign { map, writer } => say(
                format!("process {writer} wrote to perf-{map}.map, which is another process's"),
                "perf looks for the writer's code in a map of its own, and may give the owner's code the writer's \
                 names",
                "after a fork, drop the inherited file and its buffer, and open /tmp/perf-PID.map with the child's id",
            ),
            Self::Unparsed { count, example } => say(
                format!("perf cannot parse {} of the map, such as \"{example}\"", lines(*count)),
                BARE_ADDRESSES,
                "write START SIZE NAME, with both numbers in hexadecimal, and no newline in the name",
            ),
            Self::ShortName { count, example } => say(
                format!("the map has {} with a name of under three characters, such as \"{example}\"", lines(*count)),
                "perf drops those lines, and shows the samples in their code as bare addresses",
                "pad short names, or give all names a prefix",
            ),
            Self::Empty { count, example } => say(
                format!("the map has {} with a size of 0, such as that of {example}", lines(*count)),
                "perf names only the first byte of that code",
                "write the line once the code's size is known",
            ),
            Self::InFile { count, example, file } => say(
                format!("the map has {} for code that is mapped from {file}, such as that of {example}", lines(*count)),
                "perf reads the map only for anonymous memory, so it shows offsets into that file in place of names",
                "run the code from anonymous memory while the map is on, or write a jitdump file",
            ),
        }
    }
}
