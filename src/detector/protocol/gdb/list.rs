//! One descriptor in one address space: when to audit its list, and when to hold the threads that use it.

use std::rc::Rc;
use std::sync::Arc;

use super::head_writers::HeadWriters;
use super::ledger::Ledger;
use super::parts::WatchedParts;
use super::settling::Settling;
use super::structures::{JitDescriptor, REGISTER, UNREGISTER};
use crate::detector::protocol::credit::{AuditBudget, AuditReason, SHORT_LIST};
use crate::detector::protocol::description::Examiner;
use crate::detector::target::Memory;
use crate::detector::trace::{
    Address, Audit, BlindSpot, Ending, Event, ListEvent, ListId, Module, Moment, Observation, Point, Site,
};
use crate::detector::watch::{Closing, Contender, Context, Fork, Session, Stopped, TrapKind};

/// Threads beyond this many are not counted.
const USER_LIMIT: usize = 1024;

#[derive(Clone)]
pub struct WatchedList {
    pub id: ListId,
    pub owner: Arc<Module>,
    descriptor: Address,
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
    /// jitsan has attached to this very process.
    pub was_surveyed: bool,
    /// The numbers of the threads that have used it.
    pub users: Vec<u32>,
    /// The traps at which a hold has already proved a race.
    pub proved: Vec<TrapKind>,
    pub head_writers: HeadWriters,
    pub examiner: Examiner,
    /// How the list stands if the latest audit turns out to be its last.
    pub ending: Option<Ending>,
    /// The thread that has last forked, and how many registrations there had been by then.
    last_fork: Option<(u32, u64)>,
    /// Some other thread has used the list since.
    has_moved_since_fork: bool,
    pub settling: Option<Settling>,
    credit: AuditBudget,
    /// How many entries the last audit walked that the ledger does not know, and so does not price.
    strangers: u64,
}

impl WatchedList {
    pub fn new(id: ListId, descriptor: Address, process: u32, owner: Arc<Module>) -> Self {
        Self {
            id,
            owner,
            descriptor,
            process,
            opened: false,
            ledger: Rc::default(),
            parts: Rc::default(),
            has_numeric_keys: false,
            key_holds: None,
            last: JitDescriptor { version: 1, ..JitDescriptor::default() },
            used: false,
            was_surveyed: false,
            users: Vec::new(),
            proved: Vec::new(),
            examiner: Examiner::default(),
            head_writers: HeadWriters::default(),
            ending: None,
            last_fork: None,
            has_moved_since_fork: false,
            settling: None,
            credit: AuditBudget::new(),
            strangers: 0,
        }
    }

    /// The copy in a forked child.
    pub fn fork(&mut self, fork: &Fork<'_>, Context { space, session, .. }: &mut Context<'_, '_>) -> Option<Self> {
        let (id, process) = (ListId(session.new_id()), space.process.as_raw().cast_unsigned());
        let last = JitDescriptor::read(&*space.target, self.descriptor)?;
        if self.opened {
            emit(session, id, Observation::Forked { process, parent: self.id });
        }
        let mut copy = Self {
            id,
            process,
            last,
            used: false,
            was_surveyed: false,
            users: Vec::new(),
            head_writers: HeadWriters::default(),
            ending: None,
            last_fork: None,
            key_holds: None,
            ..self.clone()
        };

        // The copy may have cut through a change. Other threads may also have run on since it was made, and we have
        // followed them in the ledger. That can only be so of what has happened since this thread last forked.
        let forker = fork.forker.as_ref().map(|forker| forker.thread.number);
        let settled = self.last_fork.filter(|&(thread, _)| Some(thread) == forker && !self.is_short());
        let is_solo = self.users.iter().all(|&user| Some(user) == forker);
        if self.is_short() || fork.has_other_threads || (!is_solo && (settled.is_none() || self.has_moved_since_fork)) {
            let audit = copy.walk(&*space.target, settled.map_or(0, |(_, since)| since), Moment::Birth);
            if !audit.is_clean() && !space.target.is_gone() {
                copy.emit(session, Observation::Audit(audit));
            }
        }
        (self.last_fork, self.has_moved_since_fork) = (forker.map(|it| (it, self.ledger.registrations)), false);
        Some(copy)
    }

    fn open(&mut self, session: &mut Session<'_>) {
        if !std::mem::replace(&mut self.opened, true) {
            emit(session, self.id, Observation::Opened { process: self.process, owner: Arc::clone(&self.owner) });
        }
    }

    pub fn emit(&mut self, session: &mut Session<'_>, what: Observation) {
        self.open(session);
        self.ending = None;
        emit(session, self.id, what);
    }

    /// How the list stands if `now` is the last state of its descriptor.
    pub fn end(&mut self, now: Option<JitDescriptor>, halfway: Vec<u32>, by_signal: bool, session: &mut Session<'_>) {
        let untold = self.untold(now);
        if untold.is_some() {
            self.open(session);
        }
        self.ending = Some(Ending { halfway, authors: self.head_writers.all(), by_signal, untold });
    }

    /// The entry that the descriptor has come to announce, if the hook has never been called.
    pub fn untold(&self, now: Option<JitDescriptor>) -> Option<Address> {
        let is_news = |now: &JitDescriptor| (now.action, now.relevant) != (self.last.action, self.last.relevant);
        let now = now.filter(|now| !self.used && is_news(now) && [REGISTER, UNREGISTER].contains(&now.action))?;
        Some(now.relevant).filter(|&entry| entry != Address::NULL)
    }

    pub fn close(mut self, closing: Closing, session: &mut Session<'_>) {
        match self.ending.take().filter(|_| closing == Closing::Ended) {
            Some(ending) if self.opened => emit(session, self.id, Observation::Ended(ending)),
            None if self.used && closing == Closing::Ended => {
                session.run.unchecked.within(&self.owner).add(BlindSpot::ListEnd, 1)
            }
            _ => {}
        }
        if self.opened {
            emit(session, self.id, Observation::Closed);
        }
    }

    pub fn note_user(&mut self, thread: u32) {
        self.has_moved_since_fork |= self.last_fork.is_some_and(|(forker, _)| forker != thread);
        if self.users.len() < USER_LIMIT && !self.users.contains(&thread) {
            self.users.push(thread);
        }
    }

    fn cost(&self) -> u64 {
        self.ledger.cost() + self.strangers
    }

    pub fn is_short(&self) -> bool {
        self.cost() <= SHORT_LIST
    }

    /// Counts an event, and says whether to audit now.
    pub fn audit_is_due(&mut self, occasion: AuditReason, looks_wrong: bool) -> bool {
        self.credit.allows(self.cost(), occasion, looks_wrong || self.settling.is_some())
    }

    fn walk(&mut self, memory: &dyn Memory, since: u64, moment: Moment) -> Audit {
        let audit = Rc::make_mut(&mut self.ledger).audit(memory, self.descriptor, since, moment);
        self.strangers = (audit.unannounced.len() + audit.lingering.len()) as u64;
        audit
    }

    /// Says whether the list is in step with what was announced, unless it could not be read.
    pub fn audit(&mut self, memory: &dyn Memory, moment: Moment, session: &mut Session<'_>) -> Option<bool> {
        let audit = Some(self.walk(memory, 0, moment)).filter(|_| !memory.is_gone())?;
        let adopt = |settling: &mut Settling| settling.adopt(&audit, Rc::make_mut(&mut self.ledger), memory);
        if let Some(settled) = self.settling.as_mut().and_then(adopt) {
            self.emit(session, settled);
        }
        self.settling.take_if(|settling| settling.is_over);

        let is_clean = audit.is_clean();
        if self.opened || !is_clean {
            self.emit(session, Observation::Audit(audit));
        }
        Some(is_clean)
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
