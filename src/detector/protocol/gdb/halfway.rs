//! Tells the threads that may have been cut short halfway through a change from those that were not.
//!
//! A thread that is halfway has a call of the hook ahead of it, or has made that call and has the links ahead of it.

use std::collections::HashSet;

use crate::detector::trace::{Address, Ending};
use crate::detector::watch::{Departure, LastLook, Lookout, Outlook, Space};

/// The threads whose last call of a hook came before the links were changed, by their numbers.
#[derive(Default)]
pub struct Debtors(HashSet<u32>);

impl Debtors {
    pub fn set(&mut self, thread: u32, owes_links: bool) {
        _ = if owes_links { self.0.insert(thread) } else { self.0.remove(&thread) };
    }

    /// `hooks` are the hooks, and the words through which they are called.
    pub fn halfway(&self, look: &LastLook<'_>, hooks: Vec<Address>, space: &mut Space) -> Vec<u32> {
        let mut lookout = Lookout::new(hooks);
        let may_be_halfway = |departure: &&Departure| {
            let outlook = lookout.of(departure, space);
            outlook > Some(Outlook::Never) || (outlook.is_some() && self.0.contains(&departure.thread))
        };
        let cut_short = look.departures.iter().filter(may_be_halfway).map(|departure| departure.thread);
        cut_short.chain(look.has_running_threads.then_some(Ending::ANY_THREAD)).collect()
    }
}
