//! Compiles, on the background thread, the functions that a large lazy module is likely to call next.
//!
//! It only leaves their objects ready. A function is still linked and registered by its first call, which also reports
//! any error in it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::unit::Compiled;
use crate::jit::engine::Engine;
use crate::jit::hot::background::{self, Job};
use crate::jit::stack;

/// A module with fewer parts is done too soon to pay for a thread.
const FEWEST_PARTS: usize = 200;

#[derive(Clone, Copy)]
enum Task {
    /// The part has had its first call, so its callees may soon have theirs.
    Explore(usize),
    Compile(usize),
}

pub struct Lookahead {
    engine: Arc<Engine>,
    module: Arc<Compiled>,
    /// The last is done first. The program is in the function that it has called last, and its own thread will compile
    /// that function's early callees before this one could.
    tasks: Mutex<Vec<Task>>,
}

impl Lookahead {
    pub fn is_worthwhile(engine: &Engine, module: &Compiled) -> bool {
        engine.recipe.threads > 1 && engine.isolation.is_none() && module.parts().len() >= FEWEST_PARTS
    }

    pub fn start(engine: Arc<Engine>, module: Arc<Compiled>) -> Arc<Self> {
        let lookahead = Arc::new(Self { engine, module, tasks: Mutex::default() });
        background::watch(Arc::downgrade(&lookahead) as _);
        lookahead
    }

    pub fn note_first_call(&self, part: usize) {
        self.tasks.lock().push(Task::Explore(part));
        background::wake();
    }
}

impl Job for Lookahead {
    /// Code that is known to be hot comes first.
    fn urgency(&self) -> Option<u64> {
        (!self.tasks.lock().is_empty()).then_some(0)
    }

    fn run(&self) {
        let (Some(task), Some(functions)) = (self.tasks.lock().pop(), &self.module.lazy) else { return };
        let _ = stack::run(|| match task {
            Task::Explore(part) => {
                let callees = functions.split.with_whole(&self.module.part_name(part), |whole| whole.callees(part));
                self.tasks.lock().extend(callees.into_iter().flatten().map(Task::Compile));
            }
            Task::Compile(part) => functions.compile_ahead(&self.engine, &self.module.part_name(part), part),
        });
    }
}
