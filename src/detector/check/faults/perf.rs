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
}

impl PerfFault {
    pub fn rule(&self) -> Rule {
        if matches!(self, Self::Overlap { .. }) { Rule::PerfOverlap } else { Rule::PerfMapLost }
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
                "perf shows the samples in that code as bare addresses",
                "open the map once for the whole process, or with O_APPEND and without O_TRUNC",
            ),
            Self::Foreign { map, writer } => say(
                format!("process {writer} wrote to perf-{map}.map, which is another process's"),
                "perf looks for the writer's code in a map of its own, and may give the owner's code the writer's \
                 names",
                "after a fork, drop the inherited file and its buffer, and open /tmp/perf-PID.map with the child's id",
            ),
        }
    }
}
