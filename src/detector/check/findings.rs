//! Counts each fault once per place, and puts consequences under their causes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::fault::{Fault, Variant};
use super::rule::{Cause, Rule, Severity};
use crate::detector::trace::{Address, Damage, Frame, Image, ListenerKey, Module, Site, Unchecked};

/// After this many places for one kind of fault, further places are counted together.
const PLACES_PER_FAULT: usize = 8;

/// After this many different stacks, further ones are counted under the first that came from their place.
const STACKS: usize = 1 << 16;

/// One event that shows a fault.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub role: &'static str,
    pub site: Site,
    pub key: Option<Address>,
    /// The JIT code concerned.
    pub image: Option<Arc<Image>>,
}

impl Evidence {
    pub(super) fn new(role: &'static str, site: &Site) -> Self {
        Self { role, site: site.clone(), key: None, image: None }
    }

    pub(super) fn of_key(role: &'static str, site: &Site, key: ListenerKey) -> Self {
        Self { key: Some(key.key), ..Self::new(role, site) }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub cause: Option<Cause>,
    pub count: u64,
    /// These two describe the first occurrence.
    pub fault: Fault,
    pub evidence: Vec<Evidence>,
    /// The code that registered the entry at fault.
    pub origin: Option<Frame>,
    /// The index of the finding that this one follows from.
    pub follows: Option<usize>,
}

/// A fault, once.
pub(super) struct Occurrence {
    pub fault: Fault,
    /// The code that registered the entry at fault. Faults from one place are one finding.
    pub origin: Option<Frame>,
    pub evidence: Vec<Evidence>,
}

impl Occurrence {
    /// The `test-leak` of the entry that `registration` made, if a test made it.
    pub fn test_leak(registration: &Evidence, origin: Option<&Frame>) -> Option<Self> {
        let (test, name) = (registration.site.test.as_ref()?.to_string(), registration.image.as_ref()?.name());
        let fault = Fault::TestLeak { test, name, keyed: registration.key.is_some() };
        Some(Self { fault, origin: origin.cloned(), evidence: vec![registration.clone()] })
    }

    /// The `test-leak` that this fault proves.
    fn proved_leak(&self) -> Option<Self> {
        let (registration, later) = self.evidence.split_first().filter(|_| self.fault.has_lost_code())?;
        // A later test that unregisters it may be the one that has just freed its code.
        let is_tidied = |then: &Evidence| then.role == "unregister" && then.site.test.is_some();
        let outlived = later
            .iter()
            .filter(|then| then.role != "freed")
            .all(|then| then.site.test != registration.site.test && !is_tidied(then));
        Self::test_leak(registration, self.origin.as_ref()).filter(|_| outlived)
    }
}

/// Says whether this many occurrences of a fault, all with the stacks of this evidence, are to be left out.
pub type Suppress<'a> = dyn FnMut(Rule, &[Evidence], u64) -> bool + 'a;

/// What makes occurrences one finding.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    kind: Kind,
    origin: Option<Frame>,
    owner: Arc<Module>,
    /// Only for `test-leak`.
    test: Option<String>,
}

type Kind = (Variant, Severity, Option<Cause>);

struct Tally {
    first: Occurrence,
    place: Place,
    /// The stacks that registered the entries or the tables at fault, and the entries for those tables' code.
    stacks: HashSet<u64>,
    count: u64,
}

#[derive(Default)]
pub(super) struct Findings {
    /// One for each place and set of stacks, since a suppression may match some stacks and not others.
    tallies: Vec<Tally>,
    index: HashMap<(Place, Vec<u64>), usize>,
    /// When each entry that has had its `test-leak` was registered.
    leaked: HashSet<u64>,
    pub unchecked: Unchecked,
}

impl Findings {
    /// `owner` defines the descriptor of the list concerned.
    pub fn add(&mut self, owner: &Arc<Module>, occurrence: Occurrence) {
        self.add_many(owner, occurrence, 1);
    }

    pub fn add_many(&mut self, owner: &Arc<Module>, occurrence: Occurrence, count: u64) {
        if let Some(leak) = occurrence.proved_leak() {
            self.add(owner, leak);
        }
        let Occurrence { fault, origin, evidence } = &occurrence;
        let test = if let Fault::TestLeak { test, .. } = fault { Some(test.clone()) } else { None };
        if test.is_some() && !evidence.iter().all(|registration| self.leaked.insert(registration.site.time)) {
            return;
        }
        let kind = (fault.variant(), fault.severity(), fault.cause());
        let origin = origin.clone().filter(|_| self.tallies.len() < 2 * STACKS);
        let place = Place { kind, origin, owner: Arc::clone(owner), test };
        let stacks = evidence.iter().map(|it| it.site.stack.id).filter(|_| self.tallies.len() < STACKS).collect();
        let index = *self.index.entry((place.clone(), stacks)).or_insert(self.tallies.len());
        match self.tallies.get_mut(index) {
            Some(tally) => tally.count += count,
            None => {
                let twin = if let Fault::Frames(fault) = fault { fault.twin() } else { None };
                let stacks = evidence.iter().take(1).map(|it| it.site.stack.id).chain(twin).collect();
                self.tallies.push(Tally { first: occurrence, place, stacks, count });
            }
        }
    }

    pub fn has_any_of_a_list(&self) -> bool {
        self.tallies.iter().any(|tally| !matches!(tally.first.fault, Fault::Frames(_) | Fault::Perf(_)))
    }

    /// Takes out what is suppressed and what follows from that, and says how many occurrences those are.
    fn suppress(&mut self, suppress: &mut Suppress<'_>) -> u64 {
        let matches = |tally: &mut Tally| suppress(tally.first.fault.rule(), &tally.first.evidence, tally.count);
        let matched: Vec<Tally> = self.tallies.extract_if(.., matches).collect();
        // A race harms any entry. Other faults harm only their own, which are known by the stack that registered them.
        let is_race = |tally: &Tally| matches!(tally.first.fault, Fault::ListRace | Fault::NotifyRace);
        let mut causes = HashMap::<_, Vec<&Tally>>::new();
        for tally in &matched {
            let stacks = tally.stacks.iter().map(|&stack| Some(stack).filter(|_| !is_race(tally)));
            stacks.for_each(|stack| causes.entry(stack).or_default().push(tally));
        }
        let follows = |tally: &mut Tally| {
            let mut candidates =
                tally.stacks.iter().copied().map(Some).chain([None]).filter_map(|key| causes.get(&key)).flatten();
            candidates.any(|cause| cause.explains(tally))
        };
        let followers: u64 = self.tallies.extract_if(.., follows).map(|tally| tally.count).sum();
        followers + matched.iter().map(|tally| tally.count).sum::<u64>()
    }

    /// One tally for each place.
    fn by_place(self) -> Vec<Tally> {
        let (mut merged, mut places) = (Vec::<Tally>::new(), HashMap::<Kind, Vec<usize>>::new());
        for tally in self.tallies {
            let places = places.entry(tally.place.kind).or_default();
            let same = places.iter().find(|&&index| merged[index].place == tally.place);
            // A `test-leak` is of use only under its own test's name.
            match same.or(places.get(PLACES_PER_FAULT - 1).filter(|_| tally.place.test.is_none())) {
                Some(&index) => {
                    merged[index].count += tally.count;
                    merged[index].stacks.extend(tally.stacks);
                }
                None => {
                    places.push(merged.len());
                    merged.push(tally);
                }
            }
        }
        merged
    }

    /// The findings, and how many occurrences were suppressed, or follow from one that was.
    pub fn finish(mut self, suppress: &mut Suppress<'_>) -> (Vec<Finding>, u64) {
        let suppressed = self.suppress(suppress);
        let mut tallies = self.by_place();
        tallies.sort_by_key(Tally::rank);
        let mut families: Vec<Vec<Tally>> = Vec::new();
        for tally in tallies {
            match families.iter_mut().find(|family| family.iter().any(|earlier| earlier.explains(&tally))) {
                Some(family) => family.push(tally),
                None => families.push(vec![tally]),
            }
        }
        let mut findings = Vec::new();
        for mut family in families {
            // Where a consequence shows up says little, so each rule is counted once.
            family.dedup_by(|next, kept| {
                let same = next.label() == kept.label();
                kept.count += if same { next.count } else { 0 };
                same
            });
            let root = findings.len();
            findings
                .extend(family.into_iter().enumerate().map(|(index, tally)| tally.finish((index > 0).then_some(root))));
        }
        (findings, suppressed)
    }
}

impl Tally {
    fn label(&self) -> (Severity, Rule) {
        (self.first.fault.severity(), self.first.fault.rule())
    }

    /// Causes sort before what follows from them.
    fn rank(&self) -> (Severity, Rule, bool) {
        let (severity, rule) = self.label();
        // Whatever takes the place of an entry that was freed while it was linked breaks the list.
        if self.frees_an_entry() { (severity, Rule::DuplicateRegister, true) } else { (severity, rule, false) }
    }

    fn frees_an_entry(&self) -> bool {
        matches!(self.first.fault, Fault::Stale { damage: Damage::EntryFreed, .. })
    }

    fn explains(&self, later: &Self) -> bool {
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
                    (PerfMapLost, PerfOverlap) => true,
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

    fn finish(self, follows: Option<usize>) -> Finding {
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
        }
    }
}
