//! Decides which events get an audit of a whole list or of all unwind tables, so that the work for each stays bounded.
//!
//! Audits are paid for in units of about one system call.

use std::time::Instant;

/// A list that costs no more than this, as 200 small entries do, can always be afforded.
pub const SHORT_LIST: u64 = 400;

/// For a longer list, each registration pays for auditing itself twice, so a growing list is audited whenever it has
/// doubled.
const OPENING_CREDIT: u64 = 40_000;
const CREDIT_PER_EVENT: u64 = 4;

/// A slow program also earns a unit, which takes 1 to 2 µs to spend, in this many microseconds.
const MICROSECONDS_PER_CREDIT: u64 = 50;

/// This many times each, a suspicion and a last chance get an audit whatever the credit.
const EXTRA_AUDITS: u32 = 16;

/// Why an audit is wanted.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// It has made audits dearer by `growth`.
    Registration {
        growth: u64,
    },
    Withdrawal,
    /// A library is about to be unloaded, or a thread to unwind.
    LastChance,
}

#[derive(Clone)]
pub struct Credit {
    balance: u64,
    credited_at: Instant,
    for_suspicions: u32,
    for_last_chances: u32,
}

impl Credit {
    pub fn new() -> Self {
        let (for_suspicions, for_last_chances) = (EXTRA_AUDITS, EXTRA_AUDITS);
        Self { balance: OPENING_CREDIT, credited_at: Instant::now(), for_suspicions, for_last_chances }
    }

    /// Counts an event, and says whether to spend `cost` on it. `looks_wrong` is about the entry's neighbours.
    pub fn allows(&mut self, cost: u64, occasion: Occasion, looks_wrong: bool) -> bool {
        let now = Instant::now();
        let waited = now.duration_since(std::mem::replace(&mut self.credited_at, now)).as_micros() as u64;
        let growth = if let Occasion::Registration { growth } = occasion { growth } else { 0 };
        self.balance += CREDIT_PER_EVENT.max(2 * growth) + waited / MICROSECONDS_PER_CREDIT;
        let spend = |fund: &mut u32| fund.checked_sub(1).map(|left| *fund = left).is_some();
        match occasion {
            Occasion::Registration { .. } | Occasion::LastChance if cost <= SHORT_LIST => true,
            _ if cost <= self.balance => {
                self.balance -= cost;
                true
            }
            Occasion::LastChance => spend(&mut self.for_last_chances),
            _ => looks_wrong && spend(&mut self.for_suspicions),
        }
    }
}
