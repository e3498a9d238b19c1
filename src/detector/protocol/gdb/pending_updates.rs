//! Finds the threads that may have been killed in the middle of an update.
//!
//! A thread is mid-update if it has changed the list and not yet called the hook, or the reverse.

use std::collections::HashSet;

use crate::detector::trace::{Address, Ending};
use crate::detector::watch::{Departure, LastLook, Reachability, ReachabilitySearch, Space};

/// The numbers of the threads whose last call of a hook came before they changed the links.
#[derive(Default)]
pub struct PendingUpdates(HashSet<u32>);

impl PendingUpdates {
    pub fn set(&mut self, thread: u32, has_links_to_change: bool) {
        if has_links_to_change {
            self.0.insert(thread);
        } else {
            self.0.remove(&thread);
        }
    }

    /// `hooks` are the hooks, and the words through which they are called.
    pub fn halfway(&self, look: &LastLook<'_>, hooks: Vec<Address>, space: &mut Space) -> Vec<u32> {
        let mut search = ReachabilitySearch::new(hooks);
        let may_be_halfway = |departure: &&Departure| {
            let reachability = search.of(departure, space);
            reachability > Some(Reachability::Never) || (reachability.is_some() && self.0.contains(&departure.thread))
        };
        let cut_short = look.departures.iter().filter(may_be_halfway).map(|departure| departure.thread);
        cut_short.chain(look.has_running_threads.then_some(Ending::ANY_THREAD)).collect()
    }
}
