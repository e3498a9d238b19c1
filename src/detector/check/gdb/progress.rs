//! Tells from what threads have done since whether the change that left an entry unannounced is over.
//!
//! A change, however many entries it has, is made and announced in one hold of the JIT's lock.

use std::collections::HashMap;

use crate::detector::trace::{Address, Ending, Moment};

/// Threads beyond this many are not told apart.
const THREAD_LIMIT: usize = 1024;

/// An audit at the hook, and the thread that held the lock for it.
#[derive(Clone, Copy)]
pub(super) struct HookAudit {
    audit: u64,
    witness: u32,
}

#[derive(Default)]
pub(super) struct Progress {
    /// How many audits at the hook have seen the whole list.
    audits: u64,
    /// The latest audit after which a whole change has been made and announced, by any thread and by each.
    latest: u64,
    latest_by: HashMap<u32, u64>,
    /// The latest notice was of such a change, and not of one in a batch that an audit had seen.
    pub is_fresh: bool,
    /// This JIT has been seen to announce a change after a later one, so its progress shows nothing.
    defers: bool,
}

impl Progress {
    /// Counts an audit if it was at the hook. Any other holds no lock, and may see half a batch.
    pub fn audited(&mut self, moment: &Moment) -> Option<HookAudit> {
        let Moment::Hook { site, .. } = moment else { return None };
        self.audits += 1;
        Some(HookAudit { audit: self.audits, witness: site.thread })
    }

    /// `since` is the audit that first saw the change, if any did.
    pub fn announced(&mut self, thread: u32, since: Option<HookAudit>) {
        self.is_fresh = since.is_none();
        match since {
            Some(since) => self.defers |= self.latest >= since.audit,
            None => {
                self.latest = self.audits;
                if self.latest_by.len() < THREAD_LIMIT || self.latest_by.contains_key(&thread) {
                    self.latest_by.insert(thread, self.audits);
                }
            }
        }
    }

    /// Whether nobody was still going to announce `entry`, which has been out of step `since` then.
    pub fn is_over(&self, entry: Address, since: Option<HookAudit>, ending: &Ending) -> bool {
        let is_later = |audit: Option<&u64>| audit.zip(since).is_some_and(|(&audit, since)| audit >= since.audit);
        match ending.authors.iter().find(|&&(changed, _)| changed == entry) {
            _ if ending.halfway.is_empty() => true,
            _ if self.defers => false,
            Some((_, author)) => !ending.may_have_cut(*author) || is_later(self.latest_by.get(author)),
            None => is_later(Some(&self.latest)) || since.is_some_and(|since| !ending.may_have_cut(since.witness)),
        }
    }
}
