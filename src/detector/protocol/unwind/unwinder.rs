//! One copy of an unwinder in one address space, and the tables that it holds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::Pid;

use super::symbols::UnwinderSymbols;
use super::table::{self, Footprint, Reading, TABLE_LIMIT};
use crate::detector::arch::SMALLEST_PAGE;
use crate::detector::protocol::code_sample::CodeSample;
use crate::detector::protocol::credit::{AuditBudget, AuditReason};
use crate::detector::protocol::description::{Description, Examiner};
use crate::detector::symbolize::{FrameRules, Row};
use crate::detector::target::{Accessible, Cached, Memory};
use crate::detector::trace::{
    Address, BlindSpot, Claim, Event, FramesEvent, FramesObservation, Loss, Release, Site, Table, TableFlaw, Unit,
    UnwinderId,
};
use crate::detector::watch::{Context, Fork, Freed, LoadedModule, Session, Space};

/// So many calls can come between the copying of a process's memory and our hearing of the fork.
const RECENT_CALLS: usize = 64;

#[derive(Clone)]
struct Registered {
    size: u64,
    rules: Rc<[FrameRules]>,
    /// How often it has been registered, less how often it has been withdrawn.
    count: u32,
    /// `None` once there is no point in reading it again.
    footprint: Option<Footprint>,
    /// The addresses whose frees are watched.
    watched: Vec<Address>,
    /// One function on each page of its code. Audits look at these, since a JIT may unmap code by a raw system call.
    code: Vec<CodeSample>,
    /// Those of them that have been unmapped, as they were just before.
    unmapped: Vec<CodeSample>,
    /// The process that has registered it. A child need not inherit the code, which may be marked `MADV_DONTFORK`.
    process: Pid,
}

impl Registered {
    fn cost(&self) -> u64 {
        self.footprint.as_ref().map_or(0, Footprint::cost) + self.code.len() as u64
    }

    fn change(&self, process: Pid, memory: &dyn Memory) -> Option<Change> {
        if let Some(loss) = self.footprint.as_ref()?.loss(memory) {
            return Some(Change::Lost(loss));
        }
        if !self.unmapped.is_empty() {
            return self.unmapped.iter().all(|code| code.is_unchanged(memory)).then_some(Change::Remapped);
        }
        let gone = Vec::from_iter(self.code.iter().copied().filter(|it| self.process == process && it.is_gone(memory)));
        (!gone.is_empty()).then_some(Change::Unmapped(gone))
    }
}

/// What has happened to a table since it was last looked at.
enum Change {
    Lost(Loss),
    Unmapped(Vec<CodeSample>),
    Remapped,
}

#[derive(Clone, Default)]
struct Tables {
    by_start: BTreeMap<Address, Registered>,
    /// `(watched address, table)`.
    by_watched: BTreeSet<(Address, Address)>,
    cost: u64,
}

#[derive(Clone)]
pub struct WatchedUnwinder {
    pub module: Rc<LoadedModule>,
    pub symbols: Rc<UnwinderSymbols>,
    /// It gets one with its first event.
    id: Option<UnwinderId>,
    /// A forked child shares these with its parent until one of them changes them.
    tables: Rc<Tables>,
    /// The latest calls, each as its thread and its table.
    recent: VecDeque<(u32, Address)>,
    credit: AuditBudget,
    examiner: Examiner,
    /// Some table has been lost since a thread was last seen to unwind.
    pub has_new_loss: bool,
    /// This very process has registered or withdrawn a table.
    pub is_used: bool,
}

impl WatchedUnwinder {
    pub fn new(module: &Rc<LoadedModule>, symbols: Rc<UnwinderSymbols>) -> Self {
        Self {
            module: Rc::clone(module),
            symbols,
            id: None,
            tables: Rc::default(),
            recent: VecDeque::new(),
            credit: AuditBudget::new(),
            examiner: Examiner::default(),
            has_new_loss: false,
            is_used: false,
        }
    }

    pub fn has_tables(&self) -> bool {
        !self.tables.by_start.is_empty()
    }

    pub fn fork(&self, fork: &Fork<'_>, child: &mut Context<'_, '_>) -> Self {
        let mut copy = Self { id: None, recent: VecDeque::new(), is_used: false, ..self.clone() };
        let Some(parent) = self.id else { return copy };
        let forker = fork.forker.as_ref().map(|forker| forker.thread.number);
        let others = self.recent.iter().filter(|&&(thread, _)| fork.has_other_threads && Some(thread) != forker);
        let doubtful: Vec<_> = others.map(|&(_, start)| start).collect();
        doubtful.iter().for_each(|&start| copy.forget(start, child.space));
        let (unwinder, process) = (UnwinderId(child.session.new_id()), child.space.process.as_raw().cast_unsigned());
        copy.id = Some(unwinder);
        copy.emit(FramesObservation::Forked { process, parent, doubtful }, child);
        copy
    }

    pub fn emit(&mut self, what: FramesObservation, Context { space, session, .. }: &mut Context<'_, '_>) {
        let unwinder = *self.id.get_or_insert_with(|| {
            let (unwinder, process) = (UnwinderId(session.new_id()), space.process.as_raw().cast_unsigned());
            let (owner, kind) = (Arc::clone(&self.module.binary.module), self.symbols.kind);
            session.emit(Event::Frames(FramesEvent {
                unwinder,
                what: FramesObservation::Opened { process, owner, kind },
            }));
            unwinder
        });
        session.emit(Event::Frames(FramesEvent { unwinder, what }));
    }

    pub fn close(self, by_signal: bool, crash: Option<Site>, session: &mut Session<'_>) {
        if let Some(unwinder) = self.id {
            session.emit(Event::Frames(FramesEvent { unwinder, what: FramesObservation::Closed { by_signal, crash } }));
        }
    }

    fn note_call(&mut self, site: &Site, start: Address) {
        self.is_used = true;
        self.recent.truncate(RECENT_CALLS - 1);
        self.recent.push_front((site.thread, start));
    }

    /// `unit` is `None` for an array of tables, which is not read.
    pub fn register(&mut self, site: Site, start: Address, unit: Option<Unit>, context: &mut Context<'_, '_>) {
        let cost = self.tables.cost;
        let Reading { table, footprint, rules } = self.read(start, unit, &*context.space.target);
        // What has happened to the others comes first, since this registration is what makes it matter.
        let pages = table.code.chunk_by(|one, next| one.start.0 / SMALLEST_PAGE == next.start.0 / SMALLEST_PAGE);
        let sample = |functions: &[_]| CodeSample::take(&*context.space.target, &functions[0]);
        let (code, starts): (Vec<_>, Vec<_>) =
            pages.filter_map(|functions| Some((sample(functions).filter(|_| footprint.is_some())?, functions))).unzip();
        let growth = footprint.as_ref().map_or(0, Footprint::cost) + code.len() as u64;
        if self.credit.allows(cost, AuditReason::Registration { growth }, false) {
            self.audit(context);
        }
        if context.space.target.is_gone() {
            return;
        }
        let why = format!("each is an array of tables, is over {} MiB, or uses a rare encoding", TABLE_LIMIT >> 20);
        context.session.run.unchecked.within(context.space).add_because(
            BlindSpot::TableParts,
            u64::from(table.is_partial),
            &why,
        );

        self.note_call(&site, start);
        if table.is_empty {
            return self.emit(FramesObservation::Registered { site, table: Arc::new(table) }, context);
        }
        let count = 1 + self.tables.by_start.get(&start).map_or(0, |old| old.count);
        self.forget(start, context.space);
        // Each function is watched, since each may be a heap block of its own.
        let starts = starts.into_iter().flatten().map(|function| function.start);
        let mut watched = Vec::from_iter([start].into_iter().chain(starts).filter(|_| footprint.is_some()));
        watched.dedup();
        if let Some(why) = context.space.filters.gap().filter(|_| !watched.is_empty()) {
            context.session.run.unchecked.within(context.space).add_because(BlindSpot::TableFrees, 1, why);
        }
        for &at in &watched {
            context.space.filters.watch(at, &*context.space.target);
        }
        let tables = Rc::make_mut(&mut self.tables);
        tables.by_watched.extend(watched.iter().map(|&at| (at, start)));
        tables.cost += growth;
        let (size, unmapped, process) = (table.size, Vec::new(), context.space.process);
        let (rules, claims) = (Rc::<[FrameRules]>::from(rules), vec![(Claim::FrameRules, table.code.clone())]);
        let description =
            footprint.is_some().then(|| Description { claims, rules: Rc::clone(&rules), ..Description::default() });
        tables.by_start.insert(start, Registered { size, rules, count, footprint, watched, code, unmapped, process });
        self.emit(FramesObservation::Registered { site, table: Arc::new(table) }, context);
        if let Some(description) = description {
            self.examiner.registered(start, description, false, context.space);
        }
    }

    fn read(&self, start: Address, unit: Option<Unit>, memory: &dyn Memory) -> Reading {
        let unread = |table| Reading { table, footprint: None, rules: Vec::new() };
        let Some(unit) = unit.filter(|_| start != Address::NULL) else {
            return unread(Table { start, is_partial: unit.is_none(), ..Table::default() });
        };
        // One call for each FDE of a table would have us read the rest of it each time.
        let mut below = self.tables.by_start.range(..start).rev().take_while(|_| unit == Unit::Section).take(1);
        match below.find(|&(&other, it)| it.size > start.0 - other.0) {
            Some((&other, it)) if it.footprint.as_ref().is_none_or(|footprint| footprint.loss(memory).is_none()) => {
                let (size, flaw) = (it.size - (start.0 - other.0), Some(TableFlaw::Inside { other }));
                let starts_with_cie = table::word(memory, start.offset(4)) == Some(0);
                unread(Table { start, size, starts_with_cie, flaw, ..Table::default() })
            }
            _ => table::read(&Accessible(memory), start, unit),
        }
    }

    pub fn withdraw(&mut self, site: Site, start: Address, context: &mut Context<'_, '_>) {
        let memory = &*context.space.target;
        let change = self.tables.by_start.get(&start).and_then(|it| it.change(context.space.process, memory));
        let is_empty = start == Address::NULL || table::word(memory, start) == Some(0);
        if memory.is_gone() {
            return;
        }
        if let Some(change) = change {
            self.apply(start, change, None, context);
        }
        for untruth in self.examiner.withdrawn(start, context.space) {
            self.emit(FramesObservation::Untrue { start, untruth }, context);
        }
        self.note_call(&site, start);
        match Rc::make_mut(&mut self.tables).by_start.get_mut(&start) {
            Some(table) if table.count > 1 => table.count -= 1,
            _ => self.forget(start, context.space),
        }
        self.emit(FramesObservation::Withdrawn { site, start, is_empty }, context);
    }

    /// With `keeps_table`, only its code is no longer watched.
    fn stop_watching(&mut self, start: Address, keeps_table: bool, space: &mut Space) {
        let tables = Rc::make_mut(&mut self.tables);
        let Some(table) = tables.by_start.get_mut(&start) else { return };
        tables.cost -= table.cost();
        (table.code, table.unmapped) = (Vec::new(), Vec::new());
        table.footprint.take_if(|_| !keeps_table);
        tables.cost += table.cost();
        for address in table.watched.extract_if(.., |&mut address| !keeps_table || address != start) {
            tables.by_watched.remove(&(address, start));
            space.filters.unwatch(address, &*space.target);
        }
    }

    fn forget(&mut self, start: Address, space: &mut Space) {
        self.stop_watching(start, false, space);
        self.examiner.forget(start);
        Rc::make_mut(&mut self.tables).by_start.remove(&start);
    }

    pub fn forget_all(&mut self, space: &mut Space) {
        for start in Vec::from_iter(self.tables.by_start.keys().copied()) {
            self.forget(start, space);
        }
    }

    fn apply(&mut self, start: Address, change: Change, site: Option<Site>, context: &mut Context<'_, '_>) {
        let Some(table) = Rc::make_mut(&mut self.tables).by_start.get_mut(&start) else { return };
        let loss = match change {
            Change::Remapped => {
                table.unmapped.clear();
                return self.emit(FramesObservation::Remapped { start }, context);
            }
            // The code stays watched, since it may come back.
            Change::Unmapped(code) => {
                let is_new = |it: &CodeSample| table.unmapped.iter().all(|known| known.start != it.start);
                let (code, is_first) = (Vec::from_iter(code.into_iter().filter(is_new)), table.unmapped.is_empty());
                table.unmapped.extend(code);
                if !is_first {
                    return;
                }
                Loss::CodeUnmapped
            }
            Change::Lost(loss) => {
                self.stop_watching(start, loss.is_of_code(), context.space);
                loss
            }
        };
        self.has_new_loss = true;
        self.emit(FramesObservation::Lost { site, start, loss }, context);
    }

    /// Reports the tables that `freed` takes something from. `site` is asked only if there are any.
    pub fn freed(&mut self, freed: &Freed, site: impl Fn(&mut Space) -> Site, context: &mut Context<'_, '_>) {
        let at =
            |&address: &Address| self.tables.by_watched.range((address, Address::NULL)..=(address, Address(u64::MAX)));
        let owners: BTreeSet<_> = freed.addresses.iter().flat_map(at).map(|&(_, start)| start).collect();
        let site = (!owners.is_empty()).then(|| site(context.space));
        for start in owners {
            let is_freed = |address| freed.addresses.binary_search(&address).is_ok();
            let change = match (is_freed(start), freed.how) {
                (true, Release::Heap) => Change::Lost(Loss::TableFreed),
                (true, Release::Unmap) => Change::Lost(Loss::TableUnmapped),
                // The heap has grown over code that is gone already.
                (false, Release::Heap) if !self.tables.by_start[&start].unmapped.is_empty() => continue,
                (false, Release::Heap) => Change::Lost(Loss::CodeFreed),
                (false, Release::Unmap) => {
                    let code = self.tables.by_start[&start].code.iter().filter(|code| is_freed(code.start));
                    Change::Unmapped(code.map(|code| code.retake(&*context.space.target).unwrap_or(*code)).collect())
                }
            };
            self.apply(start, change, site.clone(), context);
        }
    }

    /// Gives the verdict on each table whose truth is still open.
    pub fn examine_all(&mut self, context: &mut Context<'_, '_>) {
        for (start, untruth) in self.examiner.last_look(context.space) {
            self.emit(FramesObservation::Untrue { start, untruth }, context);
        }
    }

    pub fn rules_at(&self, at: Address) -> Option<&Row> {
        self.tables.by_start.values().flat_map(|table| table.rules.iter()).find_map(|rules| rules.row_at(at))
    }

    /// Audits the tables if that can be afforded.
    pub fn audit_if_due(&mut self, context: &mut Context<'_, '_>) {
        if self.credit.allows(self.tables.cost, AuditReason::LastChance, false) {
            self.audit(context);
        }
    }

    /// Reads every table again. A thread that withdraws one stops first, so none is caught in between.
    pub fn audit(&mut self, context: &mut Context<'_, '_>) {
        let memory = Cached::new(&*context.space.target);
        let tables = self.tables.by_start.iter();
        let changes =
            Vec::from_iter(tables.filter_map(|(&start, it)| Some((start, it.change(context.space.process, &memory)?))));
        if !memory.is_gone() {
            for (start, change) in changes {
                self.apply(start, change, None, context);
            }
        }
    }
}
