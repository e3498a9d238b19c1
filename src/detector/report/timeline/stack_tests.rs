//! Reads a test's name off a stack, for runs whose events name no tests.

use std::collections::HashMap;
use std::sync::Arc;

use crate::detector::trace::{Names, Site};

/// The test of each stack so far, by the stack's id.
#[derive(Default)]
pub(super) struct StackTests(HashMap<u64, Option<Arc<str>>>);

impl StackTests {
    pub fn test_at(&mut self, site: &Site, names: &mut dyn Names) -> Option<Arc<str>> {
        let look = || {
            let stack = names.stack(&site.stack);
            let functions = Vec::from_iter(stack.iter().filter_map(|at| at.function.as_deref()));
            libtest(&functions).or_else(|| google_test(&functions)).map(Arc::from)
        };
        self.0.entry(site.stack.id).or_insert_with(look).clone()
    }
}

fn libtest<'a>(innermost_first: &[&'a str]) -> Option<&'a str> {
    let harness = innermost_first.iter().position(|name| name.contains("test::__rust_begin_short_backtrace"))?;
    innermost_first[..harness].iter().rev().copied().find(|name| !name.contains("FnOnce") && !name.contains("closure"))
}

fn google_test<'a>(functions: &[&'a str]) -> Option<&'a str> {
    functions.iter().find_map(|name| name.strip_suffix("_Test::TestBody()"))
}
