//! Compares what an image or an unwind table says with the code that it is about.
//!
//! Code may be mapped, written or made executable after it is registered. So whatever is not seen to be true at once
//! is looked at again when the description is withdrawn, or at the end.
//!
//! Compilers leave the frame rules out of wrappers that nobody calls. So a function whose frame a debugger would
//! misread is only a suspect, until a hardware breakpoint or a stack shows that it runs. Where a run may have been
//! missed, only the absence of rules is let off.

mod frames;
mod placement;
mod ranges;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use self::frames::OpenFunction;
use self::placement::{Locator, Probe};
pub use self::ranges::NamedRanges;
use crate::detector::arch::WATCHPOINT_SLOTS;
use crate::detector::symbolize::FrameRules;
use crate::detector::target::Cached;
use crate::detector::trace::{Address, Claim, Function, Untruth};
use crate::detector::watch::Space;

/// A description gives no more untruths than this, however many functions it has.
const UNTRUTHS_PER_DESCRIPTION: usize = 64;

/// Only so many of the newest suspects are kept.
const SUSPECTS: usize = 1024;

/// The hardware watches only the first few suspects, so they take turns, each for this many samples.
const SAMPLES_PER_TURN: u32 = 32;

/// A description as its consumer reads it.
#[derive(Default)]
pub struct Description {
    /// Where its parts say that there is code.
    pub claims: Vec<(Claim, Vec<Range<Address>>)>,
    /// Where the code is, should a part be wrong and the rest right.
    pub meant: Option<Address>,
    /// These two are in the order of their addresses.
    pub rules: Rc<[FrameRules]>,
    pub functions: Vec<Function>,
    /// It has frame rules, and none is for its code.
    pub has_stray_rules: bool,
    /// The code that has a name by it, in order.
    pub named: Vec<Range<Address>>,
    /// What is wrong with it, whatever its code is.
    pub flaws: Vec<Untruth>,
}

/// What the first look at a description has left open.
struct Examination {
    probes: Vec<Probe>,
    functions: Vec<OpenFunction>,
    suspects: Vec<OpenFunction>,
    description: Description,
}

/// Examines the descriptions that one consumer is given in one address space. They are known by their addresses.
#[derive(Default)]
pub struct Examiner {
    open: BTreeMap<Address, Examination>,
    /// Where each suspect starts, with its description's key. The newest comes first.
    suspects: VecDeque<(Address, Address)>,
    samples: u32,
    /// The hardware has not watched every suspect, in every thread and process that could run it.
    may_miss_runs: Cell<bool>,
    locator: Locator,
}

/// A forked child is not checked for what its parent has registered.
impl Clone for Examiner {
    fn clone(&self) -> Self {
        self.may_miss_runs.set(self.may_miss_runs.get() || !self.suspects.is_empty());
        Self::default()
    }
}

impl Examiner {
    /// Gives what is certain already. Unless it `waits_for_runs`, there are no suspects, and no function is let off.
    pub fn registered(
        &mut self,
        key: Address,
        mut description: Description,
        waits_for_runs: bool,
        space: &mut Space,
    ) -> Vec<Untruth> {
        self.begin(key, &description);
        let (claims, flaws) = (std::mem::take(&mut description.claims), std::mem::take(&mut description.flaws));
        let has_rows = description.rules.iter().any(|rules| rules.rows.len() > 1);
        let probes = Vec::from_iter(
            claims.into_iter().filter_map(|(claim, code)| self.locator.probe(claim, code, has_rows, space)),
        );
        let functions = frames::first_look(&description, &Cached::new(&*space.target));
        let (suspects, functions) = functions.into_iter().partition(|it| waits_for_runs && it.has_bad_frame());
        self.keep(key, Examination { probes, functions, suspects, description });
        // One slot may be taken by the watchpoint on the list.
        *self.may_miss_runs.get_mut() |= self.suspects.len() >= WATCHPOINT_SLOTS || space.threads > 1;
        flaws
    }

    /// For a description that was registered before jitsan came, and whose code may have gone since.
    pub fn found(
        &mut self,
        key: Address,
        mut description: Description,
        frames: &[Address],
        space: &Space,
    ) -> Vec<Untruth> {
        self.begin(key, &description);
        let (mut untruths, memory) = (std::mem::take(&mut description.flaws), Cached::new(&*space.target));
        if let Some(misplaced) = placement::at_one_look(&description, space) {
            untruths.push(misplaced);
            return untruths;
        }
        let is_suspect = |it: &OpenFunction| it.has_bad_frame() && !frames.iter().any(|at| it.code.contains(at));
        let (suspects, others): (_, Vec<_>) =
            frames::first_look(&description, &memory).into_iter().partition(is_suspect);
        untruths
            .extend(others.iter().filter_map(|it| it.only_look(&description, &memory)).take(UNTRUTHS_PER_DESCRIPTION));
        self.keep(key, Examination { probes: Vec::new(), functions: Vec::new(), suspects, description });
        untruths
    }

    fn begin(&mut self, key: Address, description: &Description) {
        self.forget(key);
        let claimed = description.claims.iter().flat_map(|(_, code)| code);
        self.locator.add(key, claimed.chain(&description.named).cloned().collect());
    }

    fn keep(&mut self, key: Address, mut examination: Examination) {
        if examination.functions.is_empty() && examination.suspects.is_empty() {
            if examination.probes.is_empty() {
                return;
            }
            examination.description = Description { meant: examination.description.meant, ..Description::default() };
        }
        examination.suspects.iter().rev().for_each(|suspect| self.suspects.push_front((suspect.code.start, key)));
        self.suspects.truncate(SUSPECTS);
        self.open.insert(key, examination);
    }

    /// The functions to stop at.
    pub fn suspects(&self) -> impl Iterator<Item = Address> {
        self.suspects.iter().take(WATCHPOINT_SLOTS).map(|&(start, _)| start)
    }

    pub fn sampled(&mut self) {
        self.samples = (self.samples + 1) % SAMPLES_PER_TURN;
        if self.samples == 0 && self.suspects.len() > WATCHPOINT_SLOTS / 2 {
            self.suspects.rotate_left(WATCHPOINT_SLOTS / 2);
        }
    }

    /// A thread is entering the function at `start`. If that is a suspect, this gives its description's key and its fault.
    pub fn runs(&mut self, start: Address, space: &Space) -> Option<(Address, Untruth)> {
        let (_, key) = self.suspects.remove(self.suspects.iter().position(|&(suspect, _)| suspect == start)?)?;
        let Examination { suspects, description, .. } = self.open.get_mut(&key)?;
        let suspect = suspects.swap_remove(suspects.iter().position(|suspect| suspect.code.start == start)?);
        Some((key, suspect.only_look(description, &*space.target)?))
    }

    pub fn withdrawn(&mut self, key: Address, space: &mut Space) -> Vec<Untruth> {
        let Some(examination) = self.take(key) else { return Vec::new() };
        let is_fresh = self.locator.look_for(&examination.probes, space);
        self.finish(examination, is_fresh, space)
    }

    pub fn forget(&mut self, key: Address) {
        self.take(key);
    }

    fn take(&mut self, key: Address) -> Option<Examination> {
        self.locator.remove(key);
        let examination = self.open.remove(&key)?;
        if !examination.suspects.is_empty() {
            self.suspects.retain(|&(_, owner)| owner != key);
        }
        Some(examination)
    }

    /// Finishes every examination.
    pub fn last_look(&mut self, space: &mut Space) -> Vec<(Address, Untruth)> {
        self.suspects.clear();
        let open = std::mem::take(&mut self.open);
        let is_fresh = open.values().any(|it| !it.probes.is_empty()) && space.look_at_mappings();
        let untruths = open.into_iter().map(|(key, examination)| (key, self.finish(examination, is_fresh, space)));
        untruths.flat_map(|(key, untruths)| untruths.into_iter().map(move |untruth| (key, untruth))).collect()
    }

    /// `is_fresh` says that the memory map is as of now.
    fn finish(&mut self, examination: Examination, is_fresh: bool, space: &Space) -> Vec<Untruth> {
        let Examination { probes, mut functions, suspects, description } = examination;
        functions.extend(suspects.into_iter().filter(|it| self.may_miss_runs.get() && !it.lacks_rules()));
        let misplaced = probes.iter().find_map(|probe| self.locator.verdict(probe, description.meant, is_fresh, space));
        let memory = Cached::new(&*space.target);
        let untruths = match misplaced {
            Some(misplaced) => vec![misplaced],
            None => {
                let untruths = functions.into_iter().filter_map(|it| it.second_look(&description, &memory));
                untruths.take(UNTRUTHS_PER_DESCRIPTION).collect()
            }
        };
        if space.target.is_gone() { Vec::new() } else { untruths }
    }
}
