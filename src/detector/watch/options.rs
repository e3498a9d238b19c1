//! What the user can choose about a watched run.

use std::path::Path;
use std::time::Duration;

use super::sampling::SampleRate;

/// Says whether the program at a path is one not to watch.
pub type Skips = Box<dyn Fn(&Path) -> bool>;

#[derive(Default)]
pub struct Options {
    /// Kill the program after this long, or detach from it if it was attached to.
    pub timeout: Option<Duration>,
    /// How long threads may be held in all, on top of a tenth of the run. Zero turns race hunting off.
    pub race_budget: Duration,
    pub watchpoints: bool,
    pub sample_rate: SampleRate,
    /// Go on until every process has ended, instead of letting the rest go when the first does.
    pub wait_for_children: bool,
    /// It is asked of each program that the first one starts.
    pub skips: Option<Skips>,
    /// The program is one run of tests. SIGTERM then ends it as the timeout does, whatever outlives it is killed, and
    /// entries that have lost their code are looked for.
    pub runs_tests: bool,
}
