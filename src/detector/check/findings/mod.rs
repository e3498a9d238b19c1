//! Counts each fault once per place, and puts consequences under their causes.

mod evidence;
mod finding;
mod live;
mod pattern;
mod suppressions;
mod tally;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub use self::evidence::{Evidence, Occurrence};
pub use self::finding::{Culprit, Finding, LISTED_PROCESSES};
pub use self::live::Live;
pub use self::pattern::Pattern;
pub use self::suppressions::{Suppression, Suppressions};
use self::tally::{FindingKey, Kind, PLACES_PER_FAULT, Tally};
use crate::detector::trace::{Location, Module, Names, Unchecked};

/// After this many different stacks, further ones are counted under the first that came from their place.
const STACKS: usize = 1 << 16;

/// Says whether a tally's occurrences, which all have the same test and stacks, are to be left out.
pub type Suppress<'a> = dyn FnMut(&Tally) -> bool + 'a;

/// The stacks of an occurrence's events, the test at fault, and the fault's subject.
type Parties = (Vec<u64>, Option<Arc<str>>, Option<String>);

#[derive(Default)]
pub struct Findings {
    /// One for each place and set of parties, since a suppression may match some parties and not others.
    tallies: Vec<Tally>,
    index: HashMap<(FindingKey, Parties), usize>,
    /// When each entry that has had its `test-leak` was registered. It is `None` unless those are wanted.
    pub leaked: Option<HashSet<u64>>,
    /// The occurrences that may be worth showing at once, each with its owner. It is `None` unless those are wanted.
    pub news: Option<Vec<(Arc<Module>, Occurrence)>>,
    pub unchecked: Unchecked,
    pub notes: BTreeSet<String>,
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
        let mut place = FindingKey::new(&occurrence, owner);
        let is_new_leak = |leaked: &mut HashSet<u64>| occurrence.evidence.iter().all(|it| leaked.insert(it.site.time));
        if place.test.is_some() && !self.leaked.as_mut().is_some_and(is_new_leak) {
            return;
        }
        place.origin.take_if(|_| self.tallies.len() >= 2 * STACKS);
        let stacks = occurrence.evidence.iter().map(|it| it.site.stack.id);
        let parties = (self.tallies.len() < STACKS)
            .then(|| (stacks.collect(), occurrence.test().cloned(), occurrence.fault.subject().map(str::to_owned)));
        let index = *self.index.entry((place.clone(), parties.unwrap_or_default())).or_insert(self.tallies.len());
        if index == self.tallies.len() {
            self.foresee(owner, || occurrence.clone());
            self.tallies.push(Tally::new(occurrence.clone(), place));
        }
        self.tallies[index].count += count;
        // A forked child may run into what its parent has registered.
        if let Some(event) = occurrence.evidence.last() {
            self.tallies[index].processes.add(&event.site);
        }
    }

    /// Notes a fault that is certain, though it may be added only later, when more is known of it.
    pub fn foresee(&mut self, owner: &Arc<Module>, occurrence: impl FnOnce() -> Occurrence) {
        if let Some(news) = &mut self.news {
            news.push((Arc::clone(owner), occurrence()));
        }
    }

    /// Each process may have a note of its own, and a few say enough.
    pub fn note(&mut self, note: String) {
        if self.notes.len() < PLACES_PER_FAULT {
            self.notes.insert(note);
        }
    }

    pub fn len(&self) -> usize {
        self.tallies.len()
    }

    /// Gives one origin to all the copies that a compiler has made of one line, as by inlining it into two threads.
    pub fn unite_copies(&mut self, names: &mut dyn Names) {
        let mut by_line = HashMap::new();
        for tally in &mut self.tallies {
            let Some(origin) = &tally.place.origin else { continue };
            let Some(Location { file: Some(file), line: Some(line @ 1..), .. }) = names.frame(origin).first() else {
                continue;
            };
            let first = by_line.entry((origin.module.clone(), file.clone(), *line)).or_insert_with(|| origin.clone());
            tally.place.origin = Some(first.clone());
            tally.first.origin = Some(first.clone());
        }
    }

    /// Takes out what is suppressed and what follows from that, and says how many occurrences those are.
    fn suppress(&mut self, suppress: &mut Suppress<'_>) -> u64 {
        let matched: Vec<Tally> = self.tallies.extract_if(.., |tally| suppress(tally)).collect();
        // A race harms any entry. Other faults harm only their own, which are known by the test and the stack that
        // registered them.
        let mut causes = HashMap::<_, Vec<&Tally>>::new();
        for tally in &matched {
            let own = tally.stacks.iter().map(|&stack| (stack, tally.first.test().cloned()));
            own.for_each(|key| causes.entry(Some(key).filter(|_| !tally.is_race())).or_default().push(tally));
        }
        let follows = |tally: &mut Tally| {
            let keys = tally.stacks.iter().map(|&stack| Some((stack, tally.first.test().cloned()))).chain([None]);
            keys.filter_map(|key| causes.get(&key)).flatten().any(|cause| cause.explains(tally))
        };
        let followers: u64 = self.tallies.extract_if(.., follows).map(|tally| tally.count).sum();
        followers + matched.iter().map(|tally| tally.count).sum::<u64>()
    }

    /// One tally for each place.
    fn by_place(self) -> Vec<Tally> {
        let (mut merged, mut places) = (Vec::<Tally>::new(), HashMap::<Kind, Vec<usize>>::new());
        for mut tally in self.tallies {
            let places = places.entry(tally.place.kind).or_default();
            let same = places.iter().find(|&&index| merged[index].place == tally.place);
            // A `test-leak` is of use only under its own test's name.
            match same.or(places.get(PLACES_PER_FAULT - 1).filter(|_| tally.place.test.is_none())) {
                Some(&index) => merged[index].absorb(&mut tally),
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
                if same {
                    kept.absorb(next);
                }
                same
            });
            if let [race, consequences @ ..] = &mut family[..]
                && race.is_race()
            {
                consequences.iter_mut().filter(|it| race.explains(it)).for_each(|it| it.culprits.clear());
            }
            let root = findings.len();
            findings
                .extend(family.into_iter().enumerate().map(|(index, tally)| tally.finish((index > 0).then_some(root))));
        }
        (findings, suppressed)
    }
}
