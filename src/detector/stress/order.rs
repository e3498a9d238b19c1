//! Orders the tests for a harness that takes any order, within what the suite has declared.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::detector::report::stress::Settings;

/// What a suite says about the place of one test.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct OrderConstraints {
    /// The groups that it is in, outermost first. Each group's tests stay together, since they share a fixture.
    pub groups: Vec<String>,
    /// Tests from 0 up run ahead of those that have no rank, and negative ones behind them.
    pub rank: Option<i64>,
    /// The tests that must come before it, by their places in the usual order.
    pub after: Vec<usize>,
}

pub struct AnyOrder {
    /// In the harness's usual order.
    placements: Vec<OrderConstraints>,
    places: HashMap<String, usize>,
}

impl AnyOrder {
    /// It takes the tests in the harness's usual order.
    pub fn new(tests: impl IntoIterator<Item = (String, OrderConstraints)>) -> Self {
        let (names, placements): (Vec<_>, _) = tests.into_iter().unzip();
        Self { placements, places: names.into_iter().zip(0..).collect() }
    }

    /// The order of a round.
    pub(super) fn of<'a>(&self, tests: &[&'a String], settings: &Settings) -> Vec<&'a String> {
        let mut order: Vec<_> = tests.iter().filter_map(|&test| Some((*self.places.get(test)?, test))).collect();
        match settings.shuffle() {
            None => order.sort(),
            Some(seed) => order.sort_by_cached_key(|&(place, test)| {
                let names = self.placements[place].groups.iter().chain([test]);
                Vec::from_iter(names.map(|name| xxh3_64_with_seed(name.as_bytes(), seed)))
            }),
        }
        if settings.reversed {
            order.reverse();
        }
        order.sort_by_key(|&(place, _)| match self.placements[place].rank {
            Some(rank @ 0..) => (0, rank),
            None => (1, 0),
            Some(rank) => (2, rank),
        });
        let names: HashMap<usize, &String> = order.iter().copied().collect();
        let places = order.into_iter().map(|(place, _)| place).collect();
        prerequisites_first(places, |place| self.placements[place].after.clone()).iter().map(|it| names[it]).collect()
    }
}

/// Pulls each test's prerequisites ahead of it, if they are in the order at all. A cycle is cut where it closes.
pub(super) fn prerequisites_first(mut order: Vec<usize>, prerequisites: impl Fn(usize) -> Vec<usize>) -> Vec<usize> {
    let mut unplaced: HashSet<usize> = order.iter().copied().collect();
    let (mut opened, mut sorted) = (HashSet::new(), Vec::new());
    order.reverse();
    while let Some(test) = order.pop() {
        if opened.insert(test) {
            order.push(test);
            order.extend(
                prerequisites(test).into_iter().rev().filter(|it| unplaced.contains(it) && !opened.contains(it)),
            );
        } else {
            sorted.extend(unplaced.take(&test));
        }
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detector::stress::rounds;

    /// Every order that 200 rounds give to the tests `a`, `b` and so on.
    fn orders<const N: usize>(placements: [OrderConstraints; N]) -> Vec<String> {
        let names: Vec<String> = ('a'..).take(N).map(String::from).collect();
        let order = AnyOrder::new(names.iter().cloned().zip(placements));
        let of_round = |round| order.of(&Vec::from_iter(&names), &rounds::settings(1, round, true, false));
        let orders = (0..200).map(|round| of_round(round).into_iter().cloned().collect());
        Vec::from_iter(orders.collect::<std::collections::BTreeSet<String>>())
    }

    #[test]
    fn ranks_are_kept_and_equal_ones_are_shuffled() {
        let ranked = [Some(-1), None, Some(1), Some(1), Some(0)]
            .map(|rank| OrderConstraints { rank, ..OrderConstraints::default() });
        assert_eq!(orders(ranked), ["ecdba", "edcba"]);
    }

    #[test]
    fn a_group_stays_together() {
        let grouped = [vec!["class".to_owned()], vec!["class".to_owned()], vec![]];
        assert_eq!(
            orders(grouped.map(|groups| OrderConstraints { groups, ..OrderConstraints::default() })),
            ["abc", "bac", "cab", "cba"]
        );
    }

    #[test]
    fn prerequisites_come_first_and_a_cycle_loses_no_test() {
        let following = |after: [Vec<usize>; 3]| {
            orders(after.map(|after| OrderConstraints { after, ..OrderConstraints::default() }))
        };
        assert_eq!(following([vec![1], vec![2], vec![]]), ["cba"]);
        assert_eq!(following([vec![1], vec![], vec![]]), ["bac", "bca", "cba"]);
        assert!(following([vec![1], vec![2], vec![0]]).iter().all(|order| order.len() == 3));
    }
}
