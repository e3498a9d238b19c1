//! How a stress run is going, for whoever shows that.

use crate::detector::report::stress::TestFailure;

pub enum Update<'a> {
    Listed { suites: usize, tests: usize },
    Round { number: u64, failed: bool },
    Shrinking { cause: &'a str, tests: usize },
    Shrunk(&'a TestFailure),
}
