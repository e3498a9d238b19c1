//! What each round of a seed does. Shards agree on it because it depends on nothing else.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::detector::report::stress::Settings;

/// GoogleTest takes seeds from 1 to this.
const LARGEST_SEED: u64 = 99_999;

const ALLOCATORS: [Option<&str>; 4] = [
    None,
    // With one arena and no per-thread cache, a freed address is the next one handed out, on any thread.
    Some("glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"),
    Some("glibc.malloc.arena_max=1"),
    // Without fast bins, freed blocks merge and are split again, so other sizes land on them.
    Some("glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"),
];

/// The lengths of these lists share no factor, so every combination comes up.
const THREADS: [u32; 3] = [1, 1, 4];
const RACE_BUDGETS_MS: [u32; 5] = [300, 300, 1500, 0, 300];

/// Rounds come in pairs, the second backwards, so that any two tests have met both ways round after one pair.
pub(super) fn settings(seed: u64, round: u64, can_reverse: bool, can_thread: bool) -> Settings {
    let pick = |length: usize| (round % length as u64) as usize;
    let shuffle = if can_reverse { round / 2 } else { round };
    Settings {
        shuffle_seed: 1 + xxh3_64_with_seed(&shuffle.to_le_bytes(), seed) % LARGEST_SEED,
        reversed: can_reverse && round % 2 == 1,
        threads: if can_thread { THREADS[pick(THREADS.len())] } else { 1 },
        allocator: ALLOCATORS[pick(ALLOCATORS.len())].map(str::to_owned),
        race_budget_ms: RACE_BUDGETS_MS[pick(RACE_BUDGETS_MS.len())],
    }
}

/// The harness's own order, with no pressure.
pub(super) fn usual() -> Settings {
    Settings { shuffle_seed: 0, reversed: false, threads: 1, allocator: None, race_budget_ms: RACE_BUDGETS_MS[0] }
}
