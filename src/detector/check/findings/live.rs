//! Picks the faults to show while the program runs: one for each place, less those that are suppressed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::evidence::Occurrence;
use super::finding::Finding;

use super::suppressions::Suppressions;
use super::tally::{FindingKey, PLACES_PER_FAULT, Tally};
use crate::detector::check::rule::{Rule, Severity};
use crate::detector::trace::{Frame, Module, Names};

pub struct Live {
    /// This is a copy, so that the report does not count a match twice.
    suppressions: Suppressions,
    shown: HashMap<(Rule, Severity), HashSet<Option<Frame>>>,
}

impl Live {
    pub fn new(suppressions: Suppressions) -> Self {
        Self { suppressions, shown: HashMap::new() }
    }

    pub fn pick(&mut self, owner: &Arc<Module>, occurrence: Occurrence, names: &mut dyn Names) -> Option<Finding> {
        let place = FindingKey::new(&occurrence, owner);
        let tally = Tally { count: 1, ..Tally::new(occurrence, place) };
        let shown = self.shown.entry((tally.first.fault.rule(), tally.first.fault.severity())).or_default();
        let is_new = shown.len() < PLACES_PER_FAULT && !shown.contains(&tally.place.origin);
        (is_new && !self.suppressions.apply(&tally, names)).then(|| {
            shown.insert(tally.place.origin.clone());
            tally.finish(None)
        })
    }
}
