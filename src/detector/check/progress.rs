//! Tells from what threads have done since whether the change that left an entry unannounced is over.
//!
//! A change, however many entries it has, is made and announced in one hold of the JIT's lock.

use std::collections::HashMap;

use crate::detector::trace::{Address, Ending};

/// Threads beyond this many are not told apart.
const THREAD_LIMIT: usize = 1024;

#[derive(Default)]
pub(super) struct Progress {
    /// How many audits at the hook have seen the whole list.
    pub audits: u64,
    /// The latest audit after which a whole change has been made and announced, by any thread and by each.
    latest: u64,
    latest_by: HashMap<u32, u64>,
    /// The latest notice was of such a change, and not of one in a batch that an audit had seen.
    pub is_fresh: bool,
    /// This JIT has been seen to announce a change after a later one, so its progress shows nothing.
    defers: bool,
}

impl Progress {
    /// `since` is the audit that first saw the change, if any did.
    pub fn announced(&mut self, thread: u32, since: Option<u64>) {
        self.is_fresh = since.is_none();
        match since {
            Some(since) => self.defers |= self.latest >= since,
            None => {
                self.latest = self.audits;
                if self.latest_by.len() < THREAD_LIMIT || self.latest_by.contains_key(&thread) {
                    self.latest_by.insert(thread, self.audits);
                }
            }
        }
    }

    /// Whether nobody was still going to announce `entry`. Audit number `since` first found it out of step, and
    /// `witness` is the first thread to have had the lock since.
    pub fn is_over(&self, entry: Address, since: Option<u64>, witness: Option<u32>, ending: &Ending) -> bool {
        let is_later = |audit: Option<&u64>| audit.zip(since).is_some_and(|(&audit, since)| audit >= since);
        match ending.authors.iter().find(|&&(changed, _)| changed == entry) {
            _ if ending.halfway.is_empty() => true,
            _ if self.defers => false,
            Some((_, author)) => !ending.may_have_cut(*author) || is_later(self.latest_by.get(author)),
            None => is_later(Some(&self.latest)) || witness.is_some_and(|witness| !ending.may_have_cut(witness)),
        }
    }
}
