//! loom models of debugger registration: each way that LLVM's goes wrong, and the same threads on jitsan's registry.
//!
//! The models of ours run the shipped source. No model has a preemption bound: loom tries every interleaving.

pub mod llvm;
pub mod scenarios;

use std::sync::{Arc, Mutex};

use jitsan::model::{Debugger, Violation};

/// A model. It is given a new debugger for each interleaving.
pub type Model = fn(&Debugger);

/// What trying every interleaving of a model came to.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// How many there were.
    pub interleavings: usize,
    /// The violation of each one that had any.
    pub violations: Vec<Violation>,
}

impl Outcome {
    /// The shortest story that ends in a violation with these words in it.
    pub fn shortest(&self, words: &str) -> Option<&Violation> {
        self.violations.iter().filter(|it| it.what.contains(words)).min_by_key(|it| it.steps.len())
    }
}

/// Tries every interleaving. Violations are collected, since a panic inside a model may abort the process.
pub fn explore(model: Model) -> Outcome {
    let outcome = Arc::new(Mutex::new(Outcome::default()));
    let mut builder = loom::model::Builder::new();
    // Whatever the environment says.
    (builder.preemption_bound, builder.max_permutations, builder.max_duration) = (None, None, None);
    builder.check({
        let outcome = Arc::clone(&outcome);
        move || {
            let debugger = Debugger::new();
            debugger.note("starts");
            model(&debugger);
            let mut outcome = outcome.lock().unwrap();
            outcome.interleavings += 1;
            outcome.violations.extend(debugger.verify().err());
        }
    });
    outcome.lock().unwrap().clone()
}
