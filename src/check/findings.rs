//! Counts each fault once per place, and puts consequences under their causes.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use super::fault::{Explanation, Fault};
use super::rule::{Cause, Rule, Severity};
use crate::trace::{Address, Frame, Image, Module, Site};

/// After this many places for one kind of fault, further places are counted together.
const PLACES_PER_FAULT: usize = 8;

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
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub cause: Option<Cause>,
    pub count: u64,
    /// These two describe the first occurrence.
    pub explanation: Explanation,
    pub evidence: Vec<Evidence>,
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

type Kind = (Discriminant<Fault>, Severity, Option<Cause>);

struct Tally {
    first: Occurrence,
    owner: Arc<Module>,
    count: u64,
}

#[derive(Default)]
pub(super) struct Findings {
    tallies: Vec<Tally>,
    places: HashMap<Kind, Vec<usize>>,
}

impl Findings {
    /// `owner` defines the descriptor of the list concerned.
    pub fn add(&mut self, owner: &Arc<Module>, occurrence: Occurrence) {
        self.add_many(owner, occurrence, 1);
    }

    pub fn add_many(&mut self, owner: &Arc<Module>, occurrence: Occurrence, count: u64) {
        let fault = &occurrence.fault;
        let places = self.places.entry((discriminant(fault), fault.severity(), fault.cause())).or_default();
        let is_here = |tally: &Tally| tally.first.origin == occurrence.origin && tally.owner == *owner;
        let same = places.iter().find(|&&index| is_here(&self.tallies[index]));
        match same.or(places.get(PLACES_PER_FAULT - 1)) {
            Some(&index) => self.tallies[index].count += count,
            None => {
                places.push(self.tallies.len());
                self.tallies.push(Tally { first: occurrence, owner: Arc::clone(owner), count });
            }
        }
    }

    pub fn finish(mut self) -> Vec<Finding> {
        self.tallies.sort_by_key(Tally::label);
        let mut families: Vec<Vec<Tally>> = Vec::new();
        for tally in self.tallies {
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
        findings
    }
}

impl Tally {
    fn label(&self) -> (Severity, Rule) {
        (self.first.fault.severity(), self.first.fault.rule())
    }

    fn explains(&self, later: &Self) -> bool {
        use Rule::*;
        let same_origin = self.first.origin == later.first.origin;
        self.owner == later.owner
            && match (self.first.fault.rule(), later.first.fault.rule()) {
                (ListRace, NotifyRace | ListCorrupt | StaleEntry)
                | (ListRace | NotifyRace, DuplicateRegister | MissedNotify | UnknownUnregister | DuplicateImage)
                | (ListRace | NotifyRace, CodeOverlap)
                | (DuplicateRegister | ListCorrupt, ListCorrupt | MissedNotify)
                | (MissedNotify, UnknownUnregister) => true,
                (KeyReused | MissedNotify | StaleEntry | CodeOverlap, StaleEntry | CodeOverlap | DuplicateImage) => {
                    same_origin
                }
                _ => false,
            }
    }

    fn finish(self, follows: Option<usize>) -> Finding {
        let Occurrence { fault, evidence, .. } = self.first;
        Finding {
            rule: fault.rule(),
            severity: fault.severity(),
            cause: fault.cause(),
            count: self.count,
            explanation: fault.explain(),
            evidence,
            follows,
        }
    }
}
