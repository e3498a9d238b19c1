//! Decides which stops become holds, and for how long.
//!
//! A hold proves a race only if another thread arrives during it. The delay budget is split: two thirds for new call
//! stacks, and the rest spread over the run. So neither a flood of call sites nor one busy site can use up what a race
//! that starts late would need.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::detector::trace::RaceCoverage;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The first holds at a site of a resource that several threads use. The long one catches threads that come only every
/// few milliseconds, which a fixed short hold can miss every time.
const FIRST_HOLDS: [Duration; 2] = [ms(4), ms(20)];

/// While one thread alone has used the resource, the others are most likely idle pools. The first two stops get a hold
/// long enough for a thread that is just starting; after that, short holds grow ever rarer.
const FIRST_SOLO_HOLD: Duration = ms(10);
const SOLO_HOLD: Duration = ms(2);

/// Later holds last this long times 1, 2, 1, 4, 1, 2, 1, 8 and so on, so each length gets the same share of the time.
const STEADY_HOLD: Duration = ms(2);
const STEADY_DOUBLINGS: u32 = 4;

/// The budget for later holds grows by the run's length divided by this.
const STEADY_SHARE: u32 = 10;

/// Sites beyond this many are not told apart.
const SITE_LIMIT: usize = 1 << 14;

pub struct Holds {
    budget: Duration,
    start: Instant,
    /// Spent on first holds, from two thirds of the budget, and on later ones, from the rest and the run's share.
    first_spent: Duration,
    steady_spent: Duration,
    steady_holds: u32,
    solo_stops: u64,
    /// For each site, how many first holds it has had, and whether it has had any hold.
    sites: HashMap<u64, (usize, bool)>,
}

impl Holds {
    pub fn new(budget: Duration, start: Instant) -> Self {
        let (first_spent, steady_spent) = (Duration::ZERO, Duration::ZERO);
        Self { budget, start, first_spent, steady_spent, steady_holds: 0, solo_stops: 0, sites: HashMap::new() }
    }

    /// How long to hold a thread that has stopped at `site`. `shared` says that several threads have used the resource.
    pub fn decide(&mut self, site: u64, shared: bool, now: Instant, coverage: &mut RaceCoverage) -> Duration {
        coverage.chances += 1;
        let site = if self.sites.len() < SITE_LIMIT || self.sites.contains_key(&site) { site } else { 0 };
        let (mut first_holds, was_held) = self.sites.get(&site).copied().unwrap_or_default();

        let hold = if !shared {
            self.solo_stops += 1;
            // Stops come in pairs: a watchpoint at the change, and then a breakpoint where it is announced.
            match self.solo_stops.div_ceil(2) {
                1 => self.pay_first(FIRST_SOLO_HOLD),
                pair if pair.is_power_of_two() => self.pay_first(SOLO_HOLD),
                _ => None,
            }
        } else if let Some(hold) = FIRST_HOLDS.get(first_holds).and_then(|&hold| self.pay_first(hold)) {
            first_holds += 1;
            Some(hold)
        } else {
            self.pay_steady(now, coverage.chances)
        };

        self.sites.insert(site, (first_holds, was_held || hold.is_some()));
        coverage.sites = self.sites.len();
        coverage.sites_held += usize::from(hold.is_some() && !was_held);
        coverage.holds += u64::from(hold.is_some());
        hold.unwrap_or_default()
    }

    fn pay_first(&mut self, hold: Duration) -> Option<Duration> {
        (self.first_spent + hold <= self.budget / 3 * 2).then(|| {
            self.first_spent += hold;
            hold
        })
    }

    fn pay_steady(&mut self, now: Instant, chance: u64) -> Option<Duration> {
        let hold = STEADY_HOLD * (1 << (self.steady_holds + 1).trailing_zeros().min(STEADY_DOUBLINGS));
        let fund = self.budget / 3 + now.duration_since(self.start) / STEADY_SHARE;
        // Taking the first stop that can be paid for would always pick the same kind: the one that follows a pause.
        let chosen = xxhash_rust::xxh3::xxh3_64(&chance.to_le_bytes()).is_multiple_of(3);
        (chosen && self.steady_spent + hold <= fund).then(|| {
            self.steady_spent += hold;
            self.steady_holds += 1;
            hold
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_budget_buys_more_holds() {
        let held = |budget: u64| {
            let (start, mut coverage) = (Instant::now(), RaceCoverage::default());
            let mut holds = Holds::new(ms(budget), start);
            (0..1000).map(|_| holds.decide(1, true, start, &mut coverage)).sum::<Duration>()
        };
        assert!(held(30) <= ms(30) && held(3000) > ms(300) && held(3000) <= ms(3000));
    }

    /// A stop every 100 µs for ten seconds, and a second site that first appears in the last millisecond.
    #[test]
    fn holds_keep_to_the_budget_and_still_reach_the_end_of_the_run() {
        let (start, mut coverage) = (Instant::now(), RaceCoverage::default());
        let mut holds = Holds::new(ms(300), start);
        let mut by_second = [Duration::ZERO; 10];
        for stop in 0..100_000 {
            let now = start + Duration::from_micros(100) * stop;
            by_second[stop as usize / 10_000] += holds.decide(1, true, now, &mut coverage);
        }
        let late = holds.decide(2, true, start + ms(10_000), &mut coverage);
        assert_eq!(late, FIRST_HOLDS[0]);
        assert!(by_second.iter().all(|&held| held >= ms(50)), "{by_second:?}");
        assert!(by_second.iter().sum::<Duration>() + late <= ms(300 + 1000));
        assert_eq!((coverage.sites, coverage.sites_held), (2, 2));
    }
}
