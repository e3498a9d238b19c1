//! One descriptor in one address space: when to audit its list, and when to hold the threads that use it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::ledger::Ledger;
use super::parts::WatchedParts;
use super::structures::JitDescriptor;
use crate::detector::target::Memory;
use crate::detector::trace::{Address, Event, ListEvent, ListId, Module, Moment, Observation, Point, Site};
use crate::detector::watch::{Contender, Session, Stopped, TrapKind};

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
pub struct WatchedList {
    pub id: ListId,
    pub owner: Arc<Module>,
    process: u32,
    opened: bool,
    /// A forked child shares these two with its parent until one of them changes them.
    pub ledger: Rc<Ledger>,
    pub parts: Rc<WatchedParts>,
    /// The listener has been given a key that points at no memory.
    pub has_numeric_keys: bool,
    /// The resource at which threads that have freed a key are held.
    pub key_holds: Option<u64>,
    /// The descriptor as it was last seen.
    pub last: JitDescriptor,
    /// The hook has been called in this very process.
    pub used: bool,
    /// The numbers of the threads that have used it.
    pub users: Vec<u32>,
    /// The traps at which a hold has already proved a race.
    pub proved: Vec<TrapKind>,
    credit: u64,
    credited_at: Instant,
    extra_audits: u32,
    /// How many entries the last audit walked that the ledger does not know, and so does not price.
    strangers: u64,
}

impl WatchedList {
    pub fn new(id: ListId, process: u32, owner: Arc<Module>) -> Self {
        Self {
            id,
            owner,
            process,
            opened: false,
            ledger: Rc::default(),
            parts: Rc::default(),
            has_numeric_keys: false,
            key_holds: None,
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
        let id = ListId(session.new_id());
        if self.opened {
            emit(session, id, Observation::Forked { process, parent: self.id });
        }
        Self { id, process, last: now, used: false, users: Vec::new(), key_holds: None, ..self.clone() }
    }

    pub fn emit(&mut self, session: &mut Session<'_>, what: Observation) {
        if !std::mem::replace(&mut self.opened, true) {
            emit(session, self.id, Observation::Opened { process: self.process, owner: Arc::clone(&self.owner) });
        }
        emit(session, self.id, what);
    }

    pub fn close(self, session: &mut Session<'_>) {
        if self.opened {
            emit(session, self.id, Observation::Closed);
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

    /// Whether another thread is being held halfway through a change to this list.
    pub fn is_torn(&self, stop: &Stopped<'_>) -> bool {
        stop.races.as_ref().is_some_and(|races| races.held_at(self.id.0).any(|held| held.trap == TrapKind::Watchpoint))
    }

    /// Reports the threads that this one meets, and holds it so that it may meet more.
    ///
    /// A thread that has just stored to `first_entry`, or is at the hook, has not released whatever lock guards the
    /// list.
    pub fn contend(&mut self, trap: TrapKind, site: Site, stop: &mut Stopped<'_>, session: &mut Session<'_>) {
        let Some(races) = &mut stop.races else { return };
        let resource = self.id.0;
        for held in races.held_at(resource) {
            let (first, second) = ((point(held.trap), held.site.clone()), (point(trap), site.clone()));
            self.emit(session, Observation::Met { held: first, arrived: second });
            // A thread that is held at its store may yet meet a second store, which is the graver fault.
            let proved = if held.trap == trap { trap } else { TrapKind::Breakpoint };
            if !self.proved.contains(&proved) {
                self.proved.push(proved);
            }
        }
        races.cut_short(resource, |trap| self.proved.contains(&trap));

        let (contender, coverage) = (Contender { resource, trap, site }, &mut session.run.races);
        coverage.threads = coverage.threads.max(self.users.len());
        if self.proved.contains(&trap) {
            races.hold_briefly(stop.thread, contender);
        } else {
            races.hold(stop.thread, contender, self.users.len(), coverage);
        }
    }
}

fn emit(session: &mut Session<'_>, list: ListId, what: Observation) {
    session.emit(Event::List(ListEvent { list, what }));
}

fn point(trap: TrapKind) -> Point {
    if trap == TrapKind::Watchpoint { Point::Write } else { Point::Hook }
}
