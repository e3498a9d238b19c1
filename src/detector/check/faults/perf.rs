//! The faults of perf maps, and the words that explain them.

use std::sync::Arc;

use super::wording::{Explanation, say};
use crate::detector::check::rule::Rule;
use crate::detector::runtimes::{Runtime, Support};
use crate::detector::trace::{Address, Site};

/// The switch for a jitdump in the runtime that has opened its map at `site`. Its innermost known file decides.
pub fn way_out(site: &Site) -> Option<&'static str> {
    let mut files = site.stack.iter().filter_map(|frame| frame.module.as_ref());
    match files.find_map(|file| Runtime::of_file(&file.name()))?.jitdump {
        Support::Switch(switch) => Some(switch),
        Support::Always | Support::Never => None,
    }
}

/// The code at `at` has two names.
#[derive(Clone, Debug)]
pub struct Overlap {
    pub at: Address,
    pub old: String,
    pub new: String,
}

/// What all the overlaps in a map do to the `samples` in JIT code.
#[derive(Debug)]
pub struct Misnaming {
    pub samples: u64,
    pub wrong: u64,
    /// A function, what perf calls it, and its percentage.
    pub worst: Vec<(String, Option<String>, u64)>,
}

impl Misnaming {
    fn words(&self) -> String {
        let Self { samples, wrong, worst } = self;
        let words = |(own, shown, percent): &(String, Option<String>, u64)| {
            format!("{own} as {} ({percent}%)", shown.as_deref().unwrap_or("a bare address"))
        };
        match samples {
            0 => "no sample fell in JIT code".to_owned(),
            _ if worst.is_empty() => format!("none of this run's {samples} samples in JIT code gets the wrong name"),
            _ => format!(
                "perf gives the wrong name to {wrong} of {samples} samples in JIT code: it shows {}",
                Vec::from_iter(worst.iter().map(words)).join(", ")
            ),
        }
    }
}

#[derive(Clone, Debug)]
pub enum PerfFault {
    /// It `is_named` if a suppression can name its new function.
    Overlap {
        map: u32,
        example: Overlap,
        is_named: bool,
        misnaming: Arc<Misnaming>,
        way_out: Option<&'static str>,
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

    pub fn names(&self) -> Vec<(&str, Option<Address>)> {
        match self {
            Self::Overlap { example: Overlap { at, old, new }, .. } => vec![(old, Some(*at)), (new, Some(*at))],
            Self::Truncated { example, .. }
            | Self::ShortName { example, .. }
            | Self::Empty { example, .. }
            | Self::InFile { example, .. } => vec![(example, None)],
            Self::Foreign { .. } | Self::Unparsed { .. } => Vec::new(),
        }
    }

    pub fn explain(&self) -> Explanation {
        match self {
            Self::Overlap { map, example: Overlap { at, old, new }, misnaming, way_out, .. } => say(
                format!("perf-{map}.map calls the code at {at} both {old} and {new}; {}", misnaming.words()),
                "a map cannot say that code has gone, so perf gives the samples of both to one of them",
                &match way_out {
                    Some(way) => {
                        format!("write a jitdump instead, with {way}, and use `perf inject --jit`. It allows reuse")
                    }
                    None => "do not use a code address again while the map is on, and truncate the map after an exec. \
                             A jitdump has timestamps, and allows reuse"
                        .to_owned(),
                },
            ),
            Self::Truncated { map, lines, example } => say(
                format!(
                    "perf-{map}.map was truncated or written over, and lost {lines} of its lines, such as that of {example}"
                ),
                BARE_ADDRESSES,
                "open the map once for the whole process, or have every writer use O_APPEND and no O_TRUNC",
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
