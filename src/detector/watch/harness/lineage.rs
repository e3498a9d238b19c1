//! The test in which a process was started. pytest, and lit from version 22 on, name it in the environment.

use std::sync::Arc;

use nix::unistd::Pid;

use crate::detector::target::Target;

pub(super) const PYTEST_VARIABLE: &str = "PYTEST_CURRENT_TEST";
const LIT_VARIABLE: &str = "LIT_CURRENT_TESTCASE";

#[derive(Clone, Default)]
pub struct Lineage {
    pub(super) test: Option<Arc<str>>,
    /// The tests that the two variables named when the program started.
    pub(super) pytest: Option<Arc<str>>,
    lit: Option<Arc<str>>,
}

impl Lineage {
    /// That of jitsan itself. A test that runs jitsan is no part of what jitsan watches.
    pub fn ours() -> Self {
        Self::read(|name| std::env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let pytest = variable(PYTEST_VARIABLE).map(|value| without_phase(&value).into());
        Self { test: None, pytest, lit: variable(LIT_VARIABLE).map(Arc::from) }
    }

    pub(super) fn in_test(self, test: Option<Arc<str>>) -> Self {
        Self { test, ..self }
    }

    /// That of the program that `thread` has started. The nearest harness is the one that has changed its variable.
    pub fn after_exec(&self, thread: Pid, target: &dyn Target) -> Self {
        let new = Self::read(|name| target.variable(thread, name));
        let changed = [(&new.lit, &self.lit), (&new.pytest, &self.pytest)].into_iter().filter(|(new, old)| new != old);
        let test = changed.map(|(new, _)| new).chain([&self.test]).flatten().next().cloned();
        new.in_test(test)
    }
}

/// pytest's variable holds a test's id, and then ` (setup)`, ` (call)` or ` (teardown)`.
pub(super) fn without_phase(value: &str) -> &str {
    value.rsplit_once(" (").map_or(value, |(test, _)| test)
}
