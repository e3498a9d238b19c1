//! One descriptor in one address space, and when to audit it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::ledger::Ledger;
use super::session::Session;
use super::structures::JitDescriptor;
use crate::detector::target::Memory;
use crate::detector::trace::{Address, ListId, Module, Moment, Observation, Point};

/// Audits are paid for in the units of [`Ledger::cost`]. A list starts with enough to audit its first 200 entries at
/// every event. After that, each registration pays for auditing itself twice, so the work per event stays constant
/// and a growing list is audited whenever it has doubled.
const OPENING_CREDIT: u64 = 40_000;
const CREDIT_PER_EVENT: u64 = 4;

/// A slow program also earns a unit, which takes 1 to 2 µs to spend, in this many microseconds.
const MICROSECONDS_PER_CREDIT: u64 = 50;

/// This many times, an entry whose neighbours look wrong gets an audit at once, whatever the credit.
const EXTRA_AUDITS: u32 = 16;

/// Threads beyond this many are not counted.
const USER_LIMIT: usize = 1024;

#[derive(Clone)]
pub struct List {
    pub id: ListId,
    pub owner: Arc<Module>,
    process: u32,
    opened: bool,
    /// A forked child shares its parent's ledger until one of them changes it.
    pub ledger: Rc<Ledger>,
    /// The descriptor as it was last seen.
    pub last: JitDescriptor,
    /// The hook has been called in this very process.
    pub used: bool,
    /// The numbers of the threads that have used it.
    pub users: Vec<u32>,
    /// The points at which a hold has already proved a race.
    pub proved: Vec<Point>,
    credit: u64,
    credited_at: Instant,
    extra_audits: u32,
    /// How many entries the last audit walked that the ledger does not know, and so does not price.
    strangers: u64,
}

impl List {
    pub fn new(id: ListId, process: u32, owner: Arc<Module>) -> Self {
        Self {
            id,
            owner,
            process,
            opened: false,
            ledger: Rc::default(),
            last: JitDescriptor { version: 1, ..JitDescriptor::default() },
            used: false,
            users: Vec::new(),
            proved: Vec::new(),
            credit: OPENING_CREDIT,
            credited_at: Instant::now(),
            extra_audits: EXTRA_AUDITS,
            strangers: 0,
        }
    }

    /// The copy in a forked child, where the descriptor reads `now`.
    pub fn fork(&self, process: u32, now: JitDescriptor, session: &mut Session<'_>) -> Self {
        let id = session.new_list();
        if self.opened {
            session.emit(id, Observation::Forked { process, parent: self.id });
        }
        Self { id, process, last: now, used: false, users: Vec::new(), ..self.clone() }
    }

    pub fn emit(&mut self, session: &mut Session<'_>, what: Observation) {
        if !std::mem::replace(&mut self.opened, true) {
            session.emit(self.id, Observation::Opened { process: self.process, owner: Arc::clone(&self.owner) });
        }
        session.emit(self.id, what);
    }

    pub fn close(self, session: &mut Session<'_>) {
        if self.opened {
            session.emit(self.id, Observation::Closed);
        }
    }

    pub fn note_user(&mut self, thread: u32) {
        if self.users.len() < USER_LIMIT && !self.users.contains(&thread) {
            self.users.push(thread);
        }
    }

    /// Counts an event that made audits dearer by `growth`, and says whether to audit now.
    pub fn audit_is_due(&mut self, growth: u64, looks_wrong: bool) -> bool {
        let now = Instant::now();
        let waited = now.duration_since(std::mem::replace(&mut self.credited_at, now)).as_micros() as u64;
        self.credit += CREDIT_PER_EVENT.max(2 * growth) + waited / MICROSECONDS_PER_CREDIT;
        if let Some(left) = self.credit.checked_sub(self.ledger.cost() + self.strangers) {
            self.credit = left;
            return true;
        }
        let extra = looks_wrong && self.extra_audits > 0;
        self.extra_audits -= u32::from(extra);
        extra
    }

    pub fn audit(&mut self, memory: &dyn Memory, first: Address, moment: Moment, session: &mut Session<'_>) {
        let audit = Rc::make_mut(&mut self.ledger).audit(memory, first, moment);
        self.strangers = (audit.unannounced.len() + audit.lingering.len()) as u64;
        if !memory.is_gone() {
            self.emit(session, Observation::Audit(audit));
        }
    }
}
