//! Decides which events get an audit of a whole list or of all unwind tables, so that the work for each stays bounded.
//!
//! Audits are paid for in units of about one system call. The clock plays no part, so a program gets the same audits
//! in every run. Whatever is skipped here, each entry is checked when it comes, when it goes and at the end.

/// A list that costs no more than this, as 200 small entries do, can always be afforded.
pub const SHORT_LIST: u64 = 400;

/// This pays for every audit of a list that grows to 350 small entries, or to 30 images of 1 MiB, in about 0.2 s.
const OPENING_CREDIT: u64 = 128_000;

/// After that, each registration pays for auditing itself twice, so a growing list is audited whenever it has doubled.
const CREDIT_PER_EVENT: u64 = 4;

/// This many times each, a suspicion and a last chance get an audit whatever the credit.
const EXTRA_AUDITS: u32 = 16;

/// Why an audit is wanted.
#[derive(Clone, Copy)]
pub enum AuditReason {
    /// It has made audits dearer by `growth`.
    Registration {
        growth: u64,
    },
    Withdrawal,
    /// A library is about to be unloaded, or a thread to unwind.
    LastChance,
}

#[derive(Clone)]
pub struct AuditBudget {
    balance: u64,

    for_suspicions: u32,
    for_last_chances: u32,
}

impl AuditBudget {
    pub fn new() -> Self {
        Self { balance: OPENING_CREDIT, for_suspicions: EXTRA_AUDITS, for_last_chances: EXTRA_AUDITS }
    }

    /// Counts an event, and says whether to spend `cost` on it. `looks_wrong` is about the entry's neighbours.
    pub fn allows(&mut self, cost: u64, occasion: AuditReason, looks_wrong: bool) -> bool {
        let growth = if let AuditReason::Registration { growth } = occasion { growth } else { 0 };
        self.balance += CREDIT_PER_EVENT.max(2 * growth);
        let spend = |fund: &mut u32| fund.checked_sub(1).map(|left| *fund = left).is_some();
        match occasion {
            AuditReason::Registration { .. } | AuditReason::LastChance if cost <= SHORT_LIST => true,
            _ if cost <= self.balance => {
                self.balance -= cost;
                true
            }
            AuditReason::LastChance => spend(&mut self.for_last_chances),
            _ => looks_wrong && spend(&mut self.for_suspicions),
        }
    }
}
