//! Finds out whether there is ever code where a description says that there is.
//!
//! The mappings are looked at only now and then, so memory that has not been seen executable may yet have been. Such
//! memory counts against a description only if it holds no code, or if the same code is found elsewhere, undescribed.

use std::collections::HashMap;
use std::ops::Range;

use rangemap::RangeSet;

use super::Description;
use crate::detector::arch::{self, EffectDecoder, Flow, LONGEST_INSTRUCTION, SMALLEST_PAGE, USER_ADDRESSES};
use crate::detector::protocol::credit::{AuditBudget, AuditReason};
use crate::detector::target::Memory;
use crate::detector::trace::{Address, Claim, Found, Stray, Untruth};
use crate::detector::watch::Space;

/// Reading one mapping's line costs about as much as this many system calls.
const COST_PER_MAPPING: u64 = 4;

/// So much of some code is kept, to know it again by. Less than the shorter length says too little.
const LONGEST_START: u64 = 256;
const SHORTEST_PATTERN: usize = 8;
const LONGEST_PATTERN: usize = 32;

/// JIT memory is read in pieces of this size, each mapping up to its first blank piece, and this much in all.
const PIECE: u64 = 64 << 10;
const SEARCH_LIMIT: u64 = 16 << 20;

/// How many bytes of JIT memory one consumer's descriptions may have read in one process.
const SEARCH_ALLOWANCE: u64 = 16 * SEARCH_LIMIT;

/// Claimed code that had not been seen executable when it was registered.
pub(super) struct Probe {
    claim: Claim,
    code: Vec<Range<Address>>,
    /// How the first of it began, if it was mapped.
    start: Option<Vec<u8>>,
    is_blank_there: bool,
}

pub(super) struct Locator {
    /// The code that is described to this consumer, by each description and by all, and the code that ever has been.
    code_by_key: HashMap<Address, Vec<Range<Address>>>,
    described: RangeSet<Address>,
    ever_described: RangeSet<Address>,
    /// It pays for looks at the mappings.
    credit: AuditBudget,
    allowance: u64,
    /// Some JIT memory has been seen to hold anything. Without that, the code may well run in another process.
    has_seen_code: bool,
}

impl Default for Locator {
    fn default() -> Self {
        Self {
            code_by_key: HashMap::new(),
            described: RangeSet::new(),
            ever_described: RangeSet::new(),
            credit: AuditBudget::new(),
            allowance: SEARCH_ALLOWANCE,
            has_seen_code: false,
        }
    }
}

impl Locator {
    pub fn add(&mut self, key: Address, mut code: Vec<Range<Address>>) {
        code.retain(|code| !code.is_empty());
        self.described.extend(code.iter().cloned());
        self.ever_described.extend(code.iter().cloned());
        self.code_by_key.insert(key, code);
    }

    pub(super) fn remove(&mut self, key: Address) {
        for code in self.code_by_key.remove(&key).unwrap_or_default() {
            self.described.remove(code);
        }
    }

    /// `has_rows` says that the claim is about certain instructions, and not about room for code to come.
    pub(super) fn probe(
        &mut self,
        claim: Claim,
        mut code: Vec<Range<Address>>,
        has_rows: bool,
        space: &mut Space,
    ) -> Option<Probe> {
        let first = code.first()?.clone();
        // A relative pointer that is off by a little still leads into executable memory, but mostly to no code.
        let is_blank_there = claim == Claim::FrameRules && has_rows && is_all_blank(&code, &*space.target);
        code.retain(|code| !has_been_executable(code, space) || (is_blank_there && *code == first));
        let start = start_of(code.first()?, &*space.target);
        // The real code may be gone by the time of the withdrawal.
        if start.is_none() && !self.has_seen_code && self.look(space) {
            self.search(&[], space);
        }
        Some(Probe { claim, code, start, is_blank_there })
    }

    /// Looks at the mappings if that could settle one of `probes` and can be afforded, and says whether it has.
    pub(super) fn look_for(&mut self, probes: &[Probe], space: &mut Space) -> bool {
        probes.iter().flat_map(|probe| &probe.code).any(|code| !has_been_executable(code, space)) && self.look(space)
    }

    fn look(&mut self, space: &mut Space) -> bool {
        let cost = COST_PER_MAPPING * space.memory_map.mappings as u64;
        self.credit.allows(cost, AuditReason::Withdrawal, false) && space.look_at_mappings()
    }

    /// `meant` is where the rest of the description has the code. `is_fresh` says that the memory map is as of now.
    pub(super) fn verdict(
        &mut self,
        probe: &Probe,
        meant: Option<Address>,
        is_fresh: bool,
        space: &Space,
    ) -> Option<Untruth> {
        let (map, memory) = (&space.memory_map, &*space.target);
        if !map.has_had_jit_memory() {
            return None;
        }
        let (index, code) = probe
            .code
            .iter()
            .enumerate()
            .find(|(_, code)| !has_been_executable(code, space))
            .unwrap_or((0, probe.code.first()?));
        let starts = [probe.start.clone().filter(|_| index == 0), start_of(code, memory)];
        let mut stray = Stray {
            at: code.start,
            found: Found::Data,
            meant: meant.filter(|at| *at != code.start && map.was_jit.contains_key(at)),
        };
        let mut starts = starts.iter().flatten().peekable();
        if starts.peek().is_none() {
            stray.found = nothing_at(code.start);
        } else if has_been_executable(code, space) {
            stray.found = Found::Blank;
            if !probe.is_blank_there || !starts.all(|start| is_blank(start)) || !is_all_blank(&probe.code, memory) {
                return None;
            }
        } else if !is_fresh {
            return None;
        } else if starts.clone().all(|start| is_blank(start)) && map.anonymous.contains(&code.start) {
            // Code may have been written, run and discarded between the two looks.
            stray.meant?;
        } else if let Some(start) = starts.find(|start| looks_like_code(start)) {
            stray.meant = Some(self.search(&[(code.start, pattern(start))], space).pop()??);
        }
        if !self.has_seen_code {
            self.search(&[], space);
        }
        self.has_seen_code.then_some(Untruth::Misplaced { claim: probe.claim, stray })
    }

    /// For each of these pieces of code, a place in JIT memory that holds the same and is not described.
    pub fn copies_of(&mut self, pieces: &[Range<Address>], space: &Space) -> Vec<Option<Address>> {
        let starts =
            Vec::from_iter(pieces.iter().map(|code| start_of(code, &*space.target).filter(|it| looks_like_code(it))));
        let patterns =
            pieces.iter().zip(&starts).map(|(code, start)| (code.start, start.as_deref().map_or(&[][..], pattern)));
        self.search(&Vec::from_iter(patterns), space)
    }

    /// Each pattern comes with the address that it was taken from.
    fn search(&mut self, patterns: &[(Address, &[u8])], space: &Space) -> Vec<Option<Address>> {
        let (mut found, mut left) = (vec![None; patterns.len()], SEARCH_LIMIT);
        // A jitdump is mapped as code, and holds copies of it.
        let is_dump = |range: &&Range<Address>| {
            space
                .memory_map
                .was_jit
                .get(&range.start)
                .is_some_and(|path| path.extension().is_some_and(|it| it == "dump"))
        };
        for range in space.memory_map.jit.iter().filter(|range| !is_dump(range)) {
            for at in (range.start.0..range.end.0).step_by(PIECE as usize).map(Address) {
                let is_wanted = |((_, pattern), found): (&(_, &[u8]), &Option<_>)| {
                    pattern.len() >= SHORTEST_PATTERN && found.is_none()
                };
                let size = (range.end.0 - at.0).min(PIECE + LONGEST_PATTERN as u64);
                if size > left.min(self.allowance)
                    || (self.has_seen_code && !patterns.iter().zip(&found).any(is_wanted))
                {
                    return found;
                }
                (left, self.allowance) = (left - size, self.allowance - size);
                let Some(bytes) = space.target.bytes(at, size).filter(|bytes| !is_blank(bytes)) else { break };
                self.has_seen_code = true;
                for ((origin, pattern), found) in
                    patterns.iter().zip(&mut found).filter(|(it, found)| is_wanted((it, found)))
                {
                    // Such memory may have been executable for a while, and the match may be an earlier function's remains.
                    let described = if space.memory_map.anonymous.contains(origin) {
                        &self.ever_described
                    } else {
                        &self.described
                    };
                    let mut places = memchr::memmem::find_iter(&bytes, pattern).map(|offset| at.offset(offset as u64));
                    *found = places.find(|place| !described.contains(place));
                }
            }
        }
        found
    }
}

/// With no history, only this is certain: the address is impossible, or the rest of the description has code elsewhere.
pub(super) fn at_one_look(description: &Description, space: &Space) -> Option<Untruth> {
    let map = &space.memory_map;
    let meant = description.meant.filter(|meant| map.was_jit.contains_key(meant));
    let mut claims = description.claims.iter().filter_map(|(claim, code)| Some((*claim, code.first()?.start)));
    let is_misplaced =
        |at: Address| !map.was_executable.contains(&at) && (meant.is_some() || nothing_at(at) == Found::Impossible);
    let (claim, at) = claims.find(|&(_, at)| map.has_had_jit_memory() && is_misplaced(at))?;
    let found = if map.was_mapped.contains(&at) { Found::Data } else { nothing_at(at) };
    Some(Untruth::Misplaced { claim, stray: Stray { at, found, meant } })
}

/// An arena may be described as a whole, and made executable bit by bit.
fn has_been_executable(code: &Range<Address>, space: &Space) -> bool {
    space.memory_map.was_executable.overlaps(&(code.start..code.end.max(code.start.span(1).end)))
}

/// What it means that nothing is mapped at this address.
pub(super) fn nothing_at(at: Address) -> Found {
    if USER_ADDRESSES.contains(&at.0) { Found::Unmapped } else { Found::Impossible }
}

fn start_of(code: &Range<Address>, memory: &dyn Memory) -> Option<Vec<u8>> {
    let mut bytes = vec![0; code.end.0.saturating_sub(code.start.0).clamp(1, LONGEST_START) as usize];
    let length = memory.read_some(code.start, &mut bytes);
    bytes.truncate(length);
    (length > 0).then_some(bytes)
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// One FDE may cover a whole arena that is filled bit by bit, so a long one does not count.
fn is_all_blank(code: &[Range<Address>], memory: &dyn Memory) -> bool {
    let is_blank_piece = |code: &Range<Address>| {
        let size = code.end.0.saturating_sub(code.start.0);
        size < SMALLEST_PAGE && memory.bytes(code.start, size).is_some_and(|bytes| is_blank(&bytes))
    };
    code.first().into_iter().chain(code.last()).all(is_blank_piece)
}

/// The first instructions of a function. What follows its end need not have been copied with it.
fn pattern(start: &[u8]) -> &[u8] {
    let mut flows = arch::flows(start, 0).filter(|&(_, end)| end >= SHORTEST_PATTERN as u64);
    let end = flows.find(|(flow, _)| matches!(flow, Flow::Return | Flow::Jump(_) | Flow::Trap));
    &start[..end.map_or(start.len(), |(_, end)| end as usize).min(LONGEST_PATTERN).min(start.len())]
}

/// Whether these bytes decode up to a jump or a return. Data that does is let off, unless it is found elsewhere too.
fn looks_like_code(start: &[u8]) -> bool {
    let (mut decoder, mut at) = (EffectDecoder::new(start, 0), 0);
    loop {
        match decoder.decode(at) {
            Some((Flow::Next | Flow::Branch(_), next, _)) => at = next,
            Some(_) => return true,
            // The last instruction may have been cut.
            None => return at > 0 && at + LONGEST_INSTRUCTION > start.len() as u64,
        }
    }
}
