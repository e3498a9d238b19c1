//! The JIT's functions that have been seen on the way to a hook.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use crate::detector::trace::{Frame, FunctionId, Site};
use crate::detector::watch::Space;

/// The frames that start every thread.
const OUTERMOST_FRAMES: usize = 2;

/// Processes that are related by forks share these.
#[derive(Clone, Default)]
pub struct HookPaths {
    frames: Rc<RefCell<HashSet<Frame>>>,
    latest_stack: u64,
}

impl HookPaths {
    /// `origin` is the code that asked for the registration.
    pub fn hook_called(&mut self, site: &Site, origin: Option<&Frame>) {
        if std::mem::replace(&mut self.latest_stack, site.stack.id) != site.stack.id {
            let is_jits = |frame: &&Frame| site.stack.iter().take(2).chain(origin).any(|it| it.module == frame.module);
            let frames = site.stack.iter().rev().skip(OUTERMOST_FRAMES).filter(is_jits);
            self.frames.borrow_mut().extend(frames.cloned());
        }
    }

    pub fn functions(&self, space: &Space) -> HashSet<FunctionId> {
        self.frames.borrow().iter().filter_map(|frame| function_of(frame, space)).collect()
    }
}

pub fn function_of(frame: &Frame, space: &Space) -> Option<FunctionId> {
    let binary = space.binary_of(frame)?;
    Some((binary.module.id, binary.function_around(frame.address)?.start))
}
