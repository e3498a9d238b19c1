//! The occurrences of one fault in one place, and which faults follow from which.

use std::collections::HashSet;
use std::sync::Arc;

use super::evidence::Occurrence;
use super::finding::{Culprit, Finding, Processes};
use crate::detector::check::faults::{Fault, Variant};
use crate::detector::check::role::Role;
use crate::detector::check::rule::{Cause, Rule, Severity};
use crate::detector::trace::{Damage, Frame, Module};

/// After this many places for one kind of fault, further places are counted together.
pub const PLACES_PER_FAULT: usize = 8;

/// What makes occurrences one finding.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FindingKey {
    pub kind: Kind,
    pub origin: Option<Frame>,
    pub owner: Arc<Module>,
    /// Only for `test-leak`.
    pub test: Option<String>,
}

pub type Kind = (Variant, Severity, Option<Cause>);

impl FindingKey {
    pub fn new(Occurrence { fault, origin, .. }: &Occurrence, owner: &Arc<Module>) -> Self {
        let test = if let Fault::TestLeak { test, .. } = fault { Some(test.clone()) } else { None };
        let kind = (fault.variant(), fault.severity(), fault.cause());
        Self { kind, origin: origin.clone(), owner: Arc::clone(owner), test }
    }
}

pub struct Tally {
    pub first: Occurrence,
    pub place: FindingKey,
    /// The stacks that registered the entries or the tables at fault, and the entries for those tables' code.
    pub stacks: HashSet<u64>,
    pub count: u64,
    pub processes: Processes,
    pub culprits: Vec<Culprit>,
}

impl Tally {
    /// It has no occurrences until they are added.
    pub fn new(first: Occurrence, place: FindingKey) -> Self {
        let twin = if let Fault::Frames(fault) = &first.fault { fault.twin() } else { None };
        let stacks = first.evidence.iter().take(1).map(|it| it.site.stack.id).chain(twin).collect();
        let subject = first.fault.subject().map(str::to_owned);
        let culprits =
            vec![Culprit { event: first.evidence.first().cloned(), subject, owner: Arc::clone(&place.owner) }];
        Self { first, place, stacks, count: 0, processes: Processes::default(), culprits }
    }

    /// Takes over all that `other` has counted.
    pub fn absorb(&mut self, other: &mut Self) {
        self.count += other.count;
        self.stacks.extend(other.stacks.drain());
        self.processes.merge(std::mem::take(&mut other.processes));
        self.culprits.append(&mut other.culprits);
    }

    pub fn is_race(&self) -> bool {
        self.first.fault.rule().is_race()
    }

    pub fn label(&self) -> (Severity, Rule) {
        (self.first.fault.severity(), self.first.fault.rule())
    }

    /// Causes sort before what follows from them.
    pub fn rank(&self) -> (Severity, Rule, bool) {
        let (severity, rule) = self.label();
        // Whatever takes the place of an entry that was freed while it was linked breaks the list.
        if self.frees_an_entry() { (severity, Rule::DuplicateRegister, true) } else { (severity, rule, false) }
    }

    fn frees_an_entry(&self) -> bool {
        matches!(self.first.fault, Fault::Stale { damage: Damage::EntryFreed, .. })
    }

    pub fn explains(&self, later: &Self) -> bool {
        use Rule::*;
        let same_origin = self.first.origin == later.first.origin;
        let rules = (self.first.fault.rule(), later.first.fault.rule());
        // One owner that dies without a word leaves both an entry and a table behind.
        let is_across = |entry: Rule, table: Rule| entry.shows_a_leak() && table.shows_a_leaked_table();
        let is_one_leak =
            (is_across(rules.0, rules.1) || is_across(rules.1, rules.0)) && !self.stacks.is_disjoint(&later.stacks);
        // A split belongs to whichever of its two lists was used second.
        rules == (UnreadDescriptor, SplitDescriptor)
            || is_one_leak
            || self.place.owner == later.place.owner
                && match rules {
                    (ListRace, NotifyRace | ListCorrupt | StaleEntry)
                    | (ListRace | NotifyRace, DuplicateRegister | MissedNotify | UnknownUnregister | DuplicateImage)
                    | (ListRace | NotifyRace, CodeOverlap)
                    | (DuplicateRegister | ListCorrupt, ListCorrupt | MissedNotify)
                    | (ListenerDestroyed, ListCorrupt | MissedNotify | UnknownUnregister)
                    | (MissedNotify, UnknownUnregister) => true,
                    // A listener's caller that does not report one free reports none, whoever has called it.
                    (KeyReused | KeyFreed, KeyFreed | StaleEntry | CodeOverlap | DuplicateImage) => same_origin,
                    // A freed key that is only a warning goes under the error that the same missing notice has caused.
                    (StaleEntry | CodeOverlap, KeyFreed) => same_origin && self.label().0 < later.label().0,
                    (PerfMapLost, PerfOverlap)
                    | (PerfMapLost | BadPerfMap | MissedNotify | KeyReused, UndescribedCode)
                    | (BadFrames | StaleFrames | FramesOverlap | WrongFrames, MissingFrames) => true,
                    (WrongFrames, WrongFrames) => later.first.evidence.first().is_some_and(|it| it.role == Role::Throw),
                    (DumpLost, BadDump) => true,
                    (MisplacedCode | BadImage | DumpLost | BadDump, UndescribedCode) => self.first.fault.hides_code(),
                    // The code under such an entry or table is no longer its own.
                    (
                        KeyReused | StaleEntry | CodeOverlap | StaleFrames | FramesOverlap | BadFrames,
                        MisplacedCode | WrongFrames,
                    ) => !self.stacks.is_disjoint(&later.stacks),
                    (BadFrames | StaleFrames | FramesOverlap, StaleFrames | FramesOverlap) => {
                        !self.stacks.is_disjoint(&later.stacks)
                    }
                    (NotifyRace, StaleEntry) => later.frees_an_entry(),
                    (StaleEntry, ListCorrupt | MissedNotify | DuplicateRegister) => self.frees_an_entry(),
                    // Unrelated code may register through one helper, so the whole stack has to agree.
                    (MissedNotify | StaleEntry | CodeOverlap, StaleEntry | CodeOverlap | DuplicateImage) => {
                        same_origin && !self.stacks.is_disjoint(&later.stacks)
                    }
                    _ => false,
                }
    }

    pub fn finish(self, follows: Option<usize>) -> Finding {
        let Occurrence { fault, evidence, origin } = self.first;
        Finding {
            rule: fault.rule(),
            severity: fault.severity(),
            cause: fault.cause(),
            count: self.count,
            fault,
            evidence,
            origin,
            follows,
            processes: self.processes,
            culprits: self.culprits,
        }
    }
}
