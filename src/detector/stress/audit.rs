//! Compares the tests that ran with those that were asked for, so that a run cannot pass by running others.

use std::collections::HashSet;

use super::harness::{Order, Request};
use super::progress::Progress;
use crate::detector::report::{counted, some_of};

/// A suite is taken not to be shuffled once the odds against its orders agreeing by luck are 2 to this power.
const LUCK_BITS: usize = 18;

/// The tests in the order in which each first started. A harness may repeat one.
pub(super) fn first_starts(progress: &Progress) -> Vec<&str> {
    let mut seen = HashSet::new();
    progress.names(|_| true).filter(|&test| seen.insert(test)).collect()
}

/// How a run differs from its request, in words.
pub(super) fn discrepancy(request: &Request<'_>, order: &Order, progress: &Progress) -> Option<String> {
    let ran = first_starts(progress);
    let started: HashSet<&str> = ran.iter().copied().collect();
    let missing: Vec<_> = request.tests.iter().copied().filter(|test| !started.contains(test.as_str())).collect();
    if !missing.is_empty() {
        let (count, asked) = (missing.len(), counted(request.tests.len(), "test"));
        return Some(format!("{count} of {asked} never started: {}", some_of(missing.into_iter())));
    }

    let is_exact = matches!(order, Order::Any(_));
    let asked: HashSet<&str> = request.tests.iter().map(|test| test.as_str()).collect();
    let extra: Vec<_> = ran.iter().filter(|test| !asked.contains(*test)).map(|&test| test.to_owned()).collect();
    // A filter of names may match more than those, since it has wildcards and no way to escape them.
    if !extra.is_empty() && (is_exact || request.is_all) {
        return Some(format!("tests ran that were not listed or asked for: {}", some_of(extra.iter())));
    }

    let (found, wanted) =
        ran.iter().zip(&request.tests).find(|(found, wanted)| is_exact && **found != wanted.as_str())?;
    Some(format!("the tests were reordered: {found} ran in the place of {wanted}"))
}

/// Notices a program that takes a seed and does not shuffle by it, as when its `main` sets an order of its own.
#[derive(Default)]
pub(super) struct ShuffleAudit {
    first: Vec<String>,
    /// The seeds that have given that order.
    seeds: HashSet<u64>,
    has_varied: bool,
}

impl ShuffleAudit {
    /// Takes in a round in which all of `listed` ran, and says what is wrong if the rounds have now shown it.
    pub fn discrepancy(&mut self, listed: &[String], parts: usize, seed: u64, ran: &[&str]) -> Option<String> {
        if self.seeds.is_empty() {
            self.first = ran.iter().map(|&test| test.to_owned()).collect();
        }
        self.has_varied |= self.first != ran;
        if self.has_varied {
            return None;
        }
        self.seeds.insert(seed);
        // However the harness nests its tests, each but the first of a part at least doubles the possible orders.
        let agreements = self.seeds.len() - usize::from(self.first != listed);
        (agreements * ran.len().saturating_sub(parts) >= LUCK_BITS)
            .then(|| "the tests were not shuffled, though the program was given a seed".to_owned())
    }
}

#[test]
fn a_small_suite_needs_many_rounds_to_show_that_it_is_not_shuffled() {
    let rounds_to_show = |listed: &[&str], ran: &[&str], parts| {
        let (mut audit, listed) = (ShuffleAudit::default(), Vec::from_iter(listed.iter().map(|it| it.to_string())));
        (1..100).find(|&seed| audit.discrepancy(&listed, parts, seed, ran).is_some())
    };
    assert_eq!(rounds_to_show(&["a", "b"], &["a", "b"], 1), Some(18));
    assert_eq!(rounds_to_show(&["a", "b"], &["b", "a"], 1), Some(19));
    assert_eq!(rounds_to_show(&["a", "b"], &["a", "b"], 2), None);
    assert_eq!(rounds_to_show(&["a"; 19], &["a"; 19], 1), Some(1));
}
