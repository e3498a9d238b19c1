//! Predicts libtest's shuffle, so that a seed for an order can be searched for without running anything.
//!
//! Rust does not promise that shuffle, so each program is asked once whether it agrees.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// A search draws about this many random numbers at most, which takes a second or two.
const DRAWS: usize = 60_000_000;

/// Up to this many tests, a seed for the exact order is soon found.
const EXACT_UP_TO: usize = 8;

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// What a shuffle takes from the names, which libtest has in alphabetical order as the third variant of an enum,
/// each with the first variant of another, which says how to pad it.
fn salt(sorted: &[&String]) -> u64 {
    hash(sorted.iter().map(|name| (2_isize, name, 0_isize)).collect::<Vec<_>>())
}

/// The indices of the tests, in the order in which they will run.
fn draw(count: usize, seed: u64, salt: u64) -> impl Iterator<Item = usize> {
    let (mut left, mut state) = ((0..count).collect::<Vec<_>>(), seed);
    (0..count).map(move |place| {
        state = hash((state, salt));
        left.swap(place, place + (state % (count - place) as u64) as usize);
        left[place]
    })
}

pub(super) fn shuffled(sorted: &[&String], seed: u64) -> Vec<usize> {
    draw(sorted.len(), seed, salt(sorted)).collect()
}

/// A seed that gives exactly this order if it is short, and otherwise one that runs its last test as late as can be.
pub(super) fn seed_for(order: &[&String]) -> u64 {
    let mut sorted = order.to_vec();
    sorted.sort();
    let wanted: Vec<usize> = order.iter().filter_map(|test| sorted.binary_search(test).ok()).collect();
    let (count, salt, mut best) = (order.len(), salt(&sorted), (0, 0));
    for seed in 0..(DRAWS / count.max(1)) as u64 {
        let drawn = draw(count, seed, salt);
        let score = match count {
            ..=EXACT_UP_TO => drawn.zip(&wanted).take_while(|(drawn, wanted)| drawn == *wanted).count(),
            _ => 1 + drawn.take_while(|drawn| Some(drawn) != wanted.last()).count(),
        };
        best = if score > best.0 { (score, seed) } else { best };
        if score == count {
            break;
        }
    }
    best.1
}

/// If this fails after an update of Rust, `stress` still works with that Rust, but shrinks far more slowly.
#[test]
fn the_prediction_holds_for_the_libtest_that_runs_this() {
    let ask = |arguments: &[&str]| {
        let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
        String::from_utf8(tests.args(arguments).env("RUSTC_BOOTSTRAP", "1").output().unwrap().stdout).unwrap()
    };
    let names: Vec<String> =
        ask(&["--list"]).lines().filter_map(|it| it.strip_suffix(": test")).map(Into::into).collect();
    let wanted: Vec<&String> = names.iter().rev().take(6).collect();
    let seed = format!("--shuffle-seed={}", seed_for(&wanted));
    let options = ["--bench", "--test-threads=1", "-Zunstable-options", &seed, "--exact"];
    let printed = ask(&options.into_iter().chain(wanted.iter().map(|name| name.as_str())).collect::<Vec<_>>());
    let order = printed.lines().filter_map(|line| line.strip_prefix("test ")?.strip_suffix(" ... ignored"));
    assert_eq!(order.collect::<Vec<_>>(), wanted);
}
