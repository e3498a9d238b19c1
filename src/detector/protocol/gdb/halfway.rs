//! Tells the threads that may have been cut short halfway through a change from those that were not.
//!
//! A thread that is halfway has a call of the hook ahead of it, or has made that call and has the links ahead of it.

use std::collections::HashMap;

use super::hook_paths::{self, HookPaths};
use crate::detector::trace::{Address, Ending};
use crate::detector::watch::{Departure, LastLook, Lookout, Outlook, Space};

/// The threads that have written a descriptor or called a hook, by their numbers.
#[derive(Default)]
pub struct Users {
    /// Whether each one's last call of the hook came before the links were changed.
    owes_links: HashMap<u32, bool>,
}

impl Users {
    pub fn stored(&mut self, thread: u32) {
        self.owes_links.entry(thread).or_default();
    }

    pub fn called_hook(&mut self, thread: u32, precedes_links: bool) {
        self.owes_links.insert(thread, precedes_links);
    }

    pub fn forget(&mut self, thread: u32) {
        self.owes_links.remove(&thread);
    }

    /// `hooks` are the hooks, and the words through which they are called.
    pub fn halfway(&self, look: &LastLook<'_>, hooks: Vec<Address>, paths: &HookPaths, space: &mut Space) -> Vec<u32> {
        let (mut lookout, familiar) = (Lookout::new(hooks), paths.functions(space));
        let mut may_be_halfway = |departure: &&Departure| {
            let Some(points) = space.unfinished(departure) else { return true };
            let owes_links = self.owes_links.get(&departure.thread);
            points.into_iter().any(|point| match lookout.ahead_of(point.address(), space) {
                Outlook::Reaches => true,
                // A call through a register could go anywhere. It counts in a thread that is known to use the list,
                // or in a function from which another has.
                Outlook::Unknown if owes_links.is_none() => {
                    let frame = space.frame(point.inside());
                    hook_paths::function_of(&frame, space).is_some_and(|function| familiar.contains(&function))
                }
                Outlook::Unknown => true,
                Outlook::Never => owes_links == Some(&true),
            })
        };
        let cut_short = look.departures.iter().filter(&mut may_be_halfway).map(|departure| departure.thread);
        cut_short.chain(look.has_running_threads.then_some(Ending::ANY_THREAD)).collect()
    }
}
