//! Finds a small part of a failing order that still fails. It runs nothing itself.
//!
//! Tests are their places in that order, and a candidate is a sorted list of them. A failure that is seen is a fact. A
//! pass may be luck, so `best` only ever holds what has failed, and passes are repeated before they are believed.

/// A failure that comes only sometimes is rerun until it has come this often, or up to the limit.
const FAILURES_FOR_A_RATE: u32 = 4;
const RERUN_LIMIT: u32 = 40;
/// One that has not come back by then is given up on.
const UNREPRODUCED_LIMIT: u32 = 20;

/// The chance of believing in a pass that was luck.
const RISK: f64 = 0.02;

/// The caller wants no more runs.
pub(super) struct Stop;

pub(super) struct Problem {
    pub length: usize,
    /// The tests that every candidate has: the one that fails, if one does, and any that it needs.
    pub kept: Vec<usize>,
    /// Candidates to try first, smallest first.
    pub hints: Vec<Vec<usize>>,
    /// Tests that have come before the victim in some other run, and done it no harm.
    pub cleared: Vec<usize>,
    /// How many runs the search may take, and how many reruns confirm its result.
    pub budget: u32,
    pub reruns: u32,
}

#[derive(Debug, Default)]
pub(super) struct Shrunk {
    pub best: Vec<usize>,
    pub reproduced: u32,
    pub tried: u32,
    /// The runs that it took to reach `best`.
    pub runs: u32,
    pub minimal: bool,
}

struct Shrinker<'a> {
    problem: &'a Problem,
    fails: &'a mut dyn FnMut(&[usize]) -> Result<bool, Stop>,
    result: Shrunk,
    runs: u32,
    /// How often a candidate must pass.
    repeats: u32,
}

pub(super) fn shrink(problem: &Problem, fails: &mut dyn FnMut(&[usize]) -> Result<bool, Stop>) -> Shrunk {
    let result = Shrunk { best: (0..problem.length).collect(), ..Shrunk::default() };
    let mut shrinker = Shrinker { problem, fails, result, runs: 0, repeats: 1 };
    match shrinker.search() {
        Ok(minimal) => shrinker.result.minimal = minimal,
        // If it was only the budget that ran out, the best so far is still confirmed.
        Err(Stop) => drop(shrinker.measure()),
    }
    shrinker.result
}

impl Shrinker<'_> {
    fn search(&mut self) -> Result<bool, Stop> {
        for hint in &self.problem.hints {
            if self.attempt(hint)? {
                break;
            }
        }
        self.bisect()?;
        loop {
            self.measure()?;
            let before = self.result.best.len();
            if self.result.reproduced == 0 {
                return Ok(false);
            }
            self.collect_needed()?;
            if self.result.best.len() == before {
                return Ok(true);
            }
        }
    }

    fn others(&self) -> Vec<usize> {
        self.result.best.iter().copied().filter(|test| !self.problem.kept.contains(test)).collect()
    }

    /// Whether these tests fail with those that are kept. If so, they are the new best.
    fn attempt(&mut self, tests: &[usize]) -> Result<bool, Stop> {
        let mut candidate: Vec<usize> = [tests, &self.problem.kept].concat();
        candidate.sort_unstable();
        candidate.dedup();
        if candidate.is_empty() || candidate.len() >= self.result.best.len() {
            return Ok(candidate == self.result.best);
        }
        for _ in 0..self.repeats {
            if self.runs >= self.problem.budget {
                return Err(Stop);
            }
            self.runs += 1;
            if (self.fails)(&candidate)? {
                self.result = Shrunk { best: candidate, runs: self.runs, ..Shrunk::default() };
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Bets on one culprit that acts every time: what is not in one half is in the other. It takes one run a halving.
    fn bisect(&mut self) -> Result<(), Stop> {
        let mut suspects = self.others();
        if suspects.iter().any(|test| self.problem.cleared.binary_search(test).is_err()) {
            suspects.retain(|test| self.problem.cleared.binary_search(test).is_err());
        }
        let mut suspects = &suspects[..];
        while suspects.len() > 1 {
            let (first, second) = suspects.split_at(suspects.len() / 2);
            suspects = if self.attempt(first)? { first } else { second };
        }
        if !suspects.is_empty() {
            self.attempt(suspects)?;
        }
        Ok(())
    }

    /// Finds the culprits one at a time, latest first: each ends the shortest start of the order that fails along with
    /// those already found.
    fn collect_needed(&mut self) -> Result<(), Stop> {
        let (mut rest, mut needed) = (self.others(), Vec::new());
        while !self.attempt(&needed)? && !rest.is_empty() {
            let (mut passes, mut fails) = (0, rest.len());
            while fails - passes > 1 {
                let middle = passes.midpoint(fails);
                *if self.attempt(&[&rest[..middle], &needed].concat())? { &mut fails } else { &mut passes } = middle;
            }
            needed.push(rest[fails - 1]);
            rest.truncate(fails - 1);
        }
        // A test may have looked needed only beside one that has gone since, such as one that undoes its harm.
        for test in self.others().into_iter().filter(|_| needed.len() > 1) {
            self.attempt(&self.others().into_iter().filter(|&other| other != test).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Reruns the best order to learn how often it fails, and so how often a pass must be repeated.
    fn measure(&mut self) -> Result<(), Stop> {
        loop {
            let Shrunk { reproduced, tried, .. } = self.result;
            let enough = match reproduced {
                0 => tried >= UNREPRODUCED_LIMIT.min(4 * self.problem.reruns),
                _ => reproduced == tried || reproduced >= FAILURES_FOR_A_RATE || tried >= RERUN_LIMIT,
            };
            if enough && tried >= self.problem.reruns {
                // A cautious estimate: one failure fewer and two runs more than were seen.
                let rate = f64::from(reproduced.max(2) - 1) / f64::from(tried + 1);
                self.repeats = ((RISK.ln() / (1.0 - rate).ln()).ceil() as u32).min(RERUN_LIMIT);
                return Ok(());
            }
            self.result.reproduced += u32::from((self.fails)(&self.result.best)?);
            self.result.tried += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn solve(length: usize, victim: Option<usize>, budget: u32, mut fails: impl FnMut(&[usize]) -> bool) -> Shrunk {
        let kept = Vec::from_iter(victim);
        let problem = Problem { length, kept, hints: Vec::new(), cleared: Vec::new(), budget, reruns: 5 };
        shrink(&problem, &mut |order| Ok(fails(order)))
    }

    fn needs(culprits: &[usize]) -> impl Fn(&[usize]) -> bool {
        move |order| culprits.iter().all(|culprit| order.contains(culprit))
    }

    #[test]
    fn one_culprit_takes_a_run_for_each_halving() {
        for culprit in 0..999 {
            let shrunk = solve(1000, Some(999), 400, needs(&[culprit]));
            assert_eq!((&shrunk.best[..], shrunk.minimal, shrunk.reproduced), (&[culprit, 999][..], true, 5));
            assert!(shrunk.runs <= 11, "{shrunk:?}");
        }
    }

    #[test]
    fn several_culprits_none_and_no_victim() {
        for culprits in [&[0, 1, 999][..], &[3, 500, 998, 999], &[999]] {
            assert_eq!(solve(1000, Some(999), 400, needs(culprits)).best, culprits);
            assert_eq!(solve(1000, None, 400, needs(culprits)).best, culprits);
        }
    }

    #[test]
    fn a_test_that_cleans_up_does_not_mislead() {
        let fails = |order: &[usize]| order.contains(&30) || (order.contains(&5) && !order.contains(&20));
        let best = solve(40, Some(39), 400, fails).best;
        assert!(best == [5, 39] || best == [30, 39], "{best:?}");
    }

    #[test]
    fn a_failure_that_comes_one_time_in_four_is_pinned_down() {
        for culprits in [&[7, 39][..], &[39], &[7, 22, 39]] {
            let solved = (0..200_u64).filter(|&seed| {
                let mut runs = 0_u64;
                let shrunk = solve(40, Some(39), 400, |order| {
                    runs += 1;
                    needs(culprits)(order)
                        && xxhash_rust::xxh3::xxh3_64_with_seed(&runs.to_le_bytes(), seed).is_multiple_of(4)
                });
                shrunk.best == culprits
            });
            assert!(solved.count() >= 194);
        }
    }

    #[test]
    fn the_budget_ends_the_search_with_the_best_so_far() {
        let shrunk = solve(1000, Some(999), 3, needs(&[0]));
        assert_eq!((shrunk.best.len(), shrunk.minimal, shrunk.tried), (125, false, 5));
    }
}
