//! Tells the failures that are only jitsan's doing from those of the tests.

use super::runner::Runner;
use super::suite::Suite;
use crate::detector::report::stress::{Kind, TestFailure};

/// Why a failure is none, as what follows the test's name in a sentence.
pub(super) fn excuse(failure: &TestFailure, suite: &Suite, runner: &Runner) -> Option<String> {
    // A hang is not tried, because without ptrace its children could not all be found and ended.
    let can_tell = matches!(failure.kind, Kind::Failed | Kind::Crashed) && failure.reproduced == failure.tried;
    if !can_tell || !(failure.alone || suite.tests.is_empty()) {
        return None;
    }
    // Each way is tried twice, since a test that nearly always fails may pass once by luck.
    let TestFailure { selection, settings, .. } = failure;
    if (0..2).all(|_| suite.passes_unwatched(runner, selection, settings)) {
        return Some("fails under ptrace and passes without, so it was left out; it may start a debugger".to_owned());
    }
    let variable = suite.passes_without(runner, selection, settings)?;
    suite.passes_without(runner, selection, settings)?;
    Some(format!("fails with {variable}, which jitsan sets to order the tests, and passes without, so it was left out"))
}
