//! Compares the lines of a perf map, or the loads of a jitdump, with the memory of their process.

use std::ops::Range;
use std::path::Path;

use super::placement::{Locator, nothing_at};
use crate::detector::trace::{Address, Found, Placements, Stray};
use crate::detector::watch::Space;

/// No more strays than this are recorded of each kind. A map with more lines for data has them on purpose.
const STRAYS: usize = 64;

/// Code comes and goes between two looks at the mappings, but the kernel puts it near other memory.
const NEAR: u64 = 1 << 30;

/// How the paths begin of the mappings that perf takes for anonymous memory, besides those that have none.
const ANONYMOUS_FILES: [&str; 3] = ["/dev/zero", "/anon_hugepage", "/SYSV"];

/// No more ranges than this are compared.
const RANGES: usize = 1 << 18;

/// The code of the lines that have been read.
#[derive(Default)]
pub struct NamedRanges(Vec<Range<Address>>);

impl NamedRanges {
    pub fn add(&mut self, code: Range<Address>) {
        if !code.is_empty() && self.0.len() < RANGES && self.0.last() != Some(&code) {
            self.0.push(code);
        }
    }

    /// `None` if there is nothing to compare.
    pub fn compare(&self, space: &mut Space) -> Option<Placements> {
        if self.0.is_empty() || !space.look_at_mappings() {
            return None;
        }
        let map = &space.memory_map;
        let (in_code, others): (Vec<_>, Vec<_>) =
            self.0.iter().cloned().partition(|code| map.was_executable.contains(&code.start));
        let (mut in_data, unmapped): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|code| map.was_mapped.contains(&code.start));

        let is_far = |at: &Address| !map.was_mapped.overlaps(&Address(at.0.saturating_sub(NEAR)).span(2 * NEAR));
        let unmapped =
            unmapped.iter().map(|code| code.start).filter(|at| nothing_at(*at) == Found::Impossible || is_far(at));
        // The address in JIT memory that has these low 32 bits.
        let in_full = |at: Address| {
            let candidates = map.was_jit.iter().map(|(code, _)| Address(code.start.0 >> 32 << 32 | at.0));
            candidates.into_iter().find(|full| map.was_jit.contains_key(full))
        };
        let mut strays =
            Vec::from_iter(unmapped.take(STRAYS).map(|at| Stray { at, found: nothing_at(at), meant: in_full(at) }));
        let mut copies = Vec::new();
        if in_data.len() <= STRAYS {
            let mut search = Locator::default();
            search.add(Address::NULL, in_code.clone());
            copies = search.copies_of(&in_data, space);
        }
        in_data.truncate(STRAYS);
        let copies = copies.into_iter().chain(std::iter::repeat(None));
        strays.extend(in_data.iter().zip(copies).map(|(code, meant)| Stray {
            at: code.start,
            found: Found::Data,
            meant,
        }));

        // The code may then run in another process.
        strays.retain(|_| map.has_had_jit_memory());

        let files = map.was_jit.iter().filter(|(_, path)| is_a_file_to_perf(path));
        let files = files.map(|(code, path)| (code.clone(), path.display().to_string())).collect();
        let [mapped, executable] = [&map.was_mapped, &map.was_executable].map(|set| set.iter().cloned().collect());
        Some(Placements { in_code: in_code.len() as u64, strays, mapped, executable, files })
    }
}

fn is_a_file_to_perf(path: &Path) -> bool {
    path.has_root()
        && !ANONYMOUS_FILES.iter().any(|start| path.as_os_str().as_encoded_bytes().starts_with(start.as_bytes()))
}
