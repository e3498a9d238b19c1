//! Makes the narrowest suppressions that match a finding, and that still match once the program has been rebuilt.

use std::collections::HashSet;

use super::stack;
use super::words::file_name;
use crate::detector::check::{self, Culprit, Rule, Suppressions};
use crate::detector::trace::Names;

/// A line names this many of the program's functions, from the innermost on. A test says more than its outer ones.
const FUNCTIONS: usize = 8;
const FUNCTIONS_IN_A_TEST: usize = 3;

/// One line for each test and stack at fault.
pub(super) fn lines(finding: &check::Finding, names: &mut dyn Names) -> Vec<String> {
    let mut seen = HashSet::new();
    let is_new = |culprit: &&Culprit| {
        seen.insert((
            culprit.owner.id,
            culprit.subject.clone(),
            culprit.event.as_ref().map(|it| (it.site.stack.id, it.site.test.clone())),
        ))
    };
    let lines = finding.culprits.iter().filter(is_new).map(|culprit| line(finding.rule, culprit, names));
    distinct(lines).collect()
}

fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.filter(move |item| seen.insert(item.clone()))
}

fn line(rule: Rule, Culprit { event, subject, owner }: &Culprit, names: &mut dyn Names) -> String {
    let stack = event.as_ref().map(|event| names.stack(&event.site.stack)).unwrap_or_default();
    let (test, owner) = (event.as_ref().and_then(|event| event.site.test.as_deref()), owner.name());
    let files = distinct(stack.iter().filter_map(|at| at.module.as_deref()).map(file_name));
    let terms: Vec<&str> = if let Some(subject) = subject {
        vec![subject]
    } else if stack.is_empty() || rule == Rule::UndescribedCode {
        let code = event.iter().flat_map(|event| &event.image).flat_map(|image| image.functions.first());
        code.chain([&owner]).map(String::as_str).collect()
    } else if rule.is_race() {
        // Which stacks meet is chance, and differs from run to run.
        files.take(1).collect()
    } else {
        let own = distinct(stack::own_frames(&stack).filter_map(|at| at.function.as_deref()));
        let own = own.take(if test.is_some() { FUNCTIONS_IN_A_TEST } else { FUNCTIONS });
        let mut terms: Vec<_> = test.into_iter().chain(own).collect();
        // A single pattern would match the stacks of the other parties too.
        let others = distinct(stack.iter().skip(1).filter_map(|at| at.function.as_deref())).chain(files);
        let others: Vec<_> = others.filter(|name| !terms.contains(name)).collect();
        terms.extend(others.into_iter().take(2_usize.saturating_sub(terms.len())));
        terms
    };
    Suppressions::line_for(rule, if terms.is_empty() { vec!["*"] } else { terms })
}
