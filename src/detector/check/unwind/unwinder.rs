//! The rules for the tables of one unwinder.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rangemap::RangeMap;

use crate::detector::check::code_map::CodeMap;
use crate::detector::check::faults::{Consumer, DescriptionFault, Fault, FramesFault};
use crate::detector::check::findings::{Evidence, Findings, Occurrence};
use crate::detector::check::gdb::TrackedEntry;
use crate::detector::check::role::Role;
use crate::detector::trace::{
    Address, BlindSpot, FramesObservation, Image, Loss, Module, Site, Table, TableFlaw, Unit, UnwinderKind,
};

/// So many withdrawals are remembered, to show the first of two.
const REMEMBERED_WITHDRAWALS: usize = 256;

/// Finds the debuggers' entry, if one is listed, for some of this code.
pub(super) type Twins<'a> = dyn Fn(&[Range<Address>]) -> Option<Arc<TrackedEntry>> + 'a;

#[derive(Clone)]
struct TrackedTable {
    table: Arc<Table>,
    site: Site,
    /// How many registrations its address has, those of `displaced` included.
    count: u32,
    /// The lost table whose address it has taken. libgcc still has that once this one has been withdrawn.
    displaced: Option<Box<Self>>,
    /// What debuggers were told of its code, which gives it a name.
    image: Option<Arc<Image>>,
    /// Where it or its code was freed.
    freed: Option<Site>,
    is_lost: bool,
    /// Its code has been unmapped and mapped again.
    was_remapped: bool,
}

impl TrackedTable {
    fn name(&self) -> String {
        match self.image.as_ref().filter(|image| image.function_count > 0) {
            Some(image) => format!("the unwind table of {}", image.name()),
            None => format!("the unwind table at {}", self.table.start),
        }
    }

    fn evidence(&self, role: Role) -> Evidence {
        Evidence { image: self.image.clone(), ..Evidence::new(role, &self.site) }
    }

    fn blame(&self, fault: FramesFault, then: impl IntoIterator<Item = Evidence>) -> Occurrence {
        self.blame_for(Fault::Frames(fault), then)
    }

    fn blame_for(&self, fault: Fault, then: impl IntoIterator<Item = Evidence>) -> Occurrence {
        let freed = self.freed.iter().map(|site| Evidence::new(Role::Freed, site));
        let evidence = [self.evidence(Role::RegisterFrames)].into_iter().chain(freed).chain(then).collect();
        Occurrence { fault, origin: self.site.stack.get(1).cloned(), evidence }
    }
}

#[derive(Clone, Default)]
struct Tables {
    by_start: BTreeMap<Address, TrackedTable>,
    code: CodeMap,
    /// All that lies between each table's first function and its last.
    spans: CodeMap,
}

impl Tables {
    fn remove(&mut self, start: Address) -> Option<TrackedTable> {
        let tracked = self.by_start.remove(&start)?;
        self.code.remove(start, &tracked.table.code);
        self.spans.remove(start, span(&tracked.table).as_slice());
        Some(tracked)
    }

    fn insert(&mut self, tracked: TrackedTable) {
        let table = &tracked.table;
        self.code.insert(table.start, &table.code);
        self.spans.insert(table.start, span(table).as_slice());
        self.by_start.insert(table.start, tracked);
    }
}

fn span(table: &Table) -> Option<Range<Address>> {
    Some(table.code.first()?.start..table.code.iter().map(|code| code.end).max()?)
}

/// A table that has been lost, until it is known whether that matters.
struct StaleTable {
    tracked: TrackedTable,
    loss: Loss,
    twin: Option<u64>,
}

pub(super) struct FramesRules {
    pub process: u32,
    pub owner: Arc<Module>,
    kind: UnwinderKind,
    /// A forked child shares these with its parent until one of them changes them.
    tables: Rc<Tables>,
    /// When a table for each piece of code was last withdrawn.
    withdrawal_times: RangeMap<Address, u64>,
    stale: BTreeMap<Address, StaleTable>,
    /// The stale tables that a thread has unwound beside, which a crash may yet follow.
    met: Vec<(StaleTable, Evidence)>,
    /// The faults of tables whose code is unmapped. They are none if it is mapped again in place.
    unless_remapped: BTreeMap<Address, Occurrence>,
    withdrawn: VecDeque<(Address, Site)>,
    /// The tables that a fork may or may not have copied.
    doubtful: HashSet<Address>,
    /// It may hold tables from before jitsan came.
    has_unseen_tables: bool,
}

impl FramesRules {
    pub fn new(process: u32, owner: Arc<Module>, kind: UnwinderKind) -> Self {
        Self {
            process,
            owner,
            kind,
            tables: Rc::default(),
            withdrawal_times: RangeMap::new(),
            stale: BTreeMap::new(),
            met: Vec::new(),
            unless_remapped: BTreeMap::new(),
            withdrawn: VecDeque::new(),
            doubtful: HashSet::new(),
            has_unseen_tables: false,
        }
    }

    pub fn fork(&self, process: u32, doubtful: &[Address]) -> Self {
        let mut tables = Rc::clone(&self.tables);
        doubtful.iter().for_each(|&start| _ = Rc::make_mut(&mut tables).remove(start));
        let doubtful = self.doubtful.iter().chain(doubtful).copied().collect();
        let has_unseen_tables = self.has_unseen_tables;
        Self { tables, doubtful, has_unseen_tables, ..Self::new(process, Arc::clone(&self.owner), self.kind) }
    }

    /// Debuggers have been told of `image`.
    pub fn name_after(&mut self, image: &Arc<Image>) {
        if let Some((start, _)) = self.tables.code.overlap(&image.code) {
            let tracked = Rc::make_mut(&mut self.tables).by_start.get_mut(&start);
            if let Some(tracked) = tracked {
                tracked.image.get_or_insert_with(|| Arc::clone(image));
            }
        }
    }

    pub fn covers(&self, at: Address) -> bool {
        self.tables.code.overlap(&[at.span(1)]).is_some()
    }

    pub fn has_covered_since(&self, at: Address, time: u64) -> bool {
        self.covers(at) || self.withdrawal_times.get(&at).is_some_and(|&withdrawn| withdrawn >= time)
    }

    /// Whether it may have rules that [`covers`](Self::covers) does not know of.
    pub fn may_cover_more(&self) -> bool {
        let has_unread_table = self.tables.by_start.values().any(|tracked| tracked.table.is_partial);
        self.kind != UnwinderKind::WithoutRegistration
            && (self.has_unseen_tables || has_unread_table || !self.doubtful.is_empty())
    }

    pub fn registration_of(&self, at: Address) -> Option<Evidence> {
        let (start, _) = self.tables.code.overlap(&[at.span(1)])?;
        Some(self.tables.by_start.get(&start)?.evidence(Role::RegisterFrames))
    }

    pub fn observe(&mut self, what: &FramesObservation, twins: &Twins<'_>, findings: &mut Findings) {
        let mut found = Vec::new();
        match what {
            FramesObservation::Registered { table, .. } if table.is_empty => {}
            FramesObservation::Registered { site, table } => self.register(site, table, twins, &mut found),
            &FramesObservation::Withdrawn { ref site, start, is_empty } => {
                if self.doubtful.remove(&start) {
                    findings
                        .unchecked
                        .within(&format_args!("process {}", site.process))
                        .add(BlindSpot::TablesAtFork, 1);
                } else if self.may_be_unseen(start) {
                    self.remember_withdrawal(start, site);
                    findings
                        .unchecked
                        .within(&format_args!("process {}", site.process))
                        .add(BlindSpot::TablesAtAttach, 1);
                } else {
                    found.extend(self.unless_remapped.remove(&start));
                    found.extend(self.withdraw(site, start, is_empty));
                }
            }
            &FramesObservation::Lost { ref site, start, loss } => found.extend(self.lose(site, start, loss, twins)),
            &FramesObservation::Remapped { start } => self.remapped(start),
            FramesObservation::Untrue { start, untruth } => found.extend(self.tables.by_start.get(start).map(|it| {
                let (consumer, name, untruth) = (Consumer::Unwinder, it.name(), untruth.clone());
                it.blame_for(Fault::Description(DescriptionFault::Untrue { consumer, name, untruth }), None)
            })),
            FramesObservation::Unwinding { site } => {
                found.extend(self.take_met(None));
                let stale = std::mem::take(&mut self.stale).into_values();
                self.met.extend(stale.map(|stale| (stale, Evidence::new(Role::Unwind, site))));
            }
            &FramesObservation::Closed { by_signal, ref crash } => {
                let crash = crash.as_ref().map(|site| Evidence::new(Role::Crash, site));
                found.extend(self.take_met(crash.as_ref()));
                found.extend(self.take_stale(by_signal, crash.as_ref()));
                found.extend(std::mem::take(&mut self.unless_remapped).into_values());
            }
            FramesObservation::Found => self.has_unseen_tables = true,
            FramesObservation::Opened { .. }
            | FramesObservation::Forked { .. }
            | FramesObservation::ThrowFailed { .. } => {}
        }
        for occurrence in found {
            findings.add(&self.owner, occurrence);
        }
    }

    fn verdict(&self, stale: StaleTable, matters: bool, then: Vec<Evidence>) -> Occurrence {
        let StaleTable { tracked, loss, twin } = stale;
        let withdrawn = then.iter().any(|then| then.role == Role::DeregisterFrames);
        tracked
            .blame(FramesFault::Stale { name: tracked.name(), loss, kind: self.kind, matters, withdrawn, twin }, then)
    }

    /// The verdict, unless the table's code may yet come back.
    fn final_verdict(&mut self, stale: StaleTable, matters: bool, then: Vec<Evidence>) -> Option<Occurrence> {
        let start = stale.tracked.table.start;
        let may_come_back = stale.loss == Loss::CodeUnmapped && self.tables.by_start.contains_key(&start);
        let verdict = self.verdict(stale, matters, then);
        // One that is there already is that of an earlier table at the same address.
        if may_come_back { self.unless_remapped.insert(start, verdict) } else { Some(verdict) }
    }

    fn remapped(&mut self, start: Address) {
        self.stale.remove(&start);
        self.met.retain(|(stale, _)| stale.tracked.table.start != start);
        self.unless_remapped.remove(&start);
        if let Some(tracked) = Rc::make_mut(&mut self.tables).by_start.get_mut(&start) {
            (tracked.is_lost, tracked.was_remapped) = (false, true);
        }
    }

    fn take_stale(&mut self, matters: bool, then: Option<&Evidence>) -> Vec<Occurrence> {
        let stale = std::mem::take(&mut self.stale).into_values();
        stale.filter_map(|stale| self.final_verdict(stale, matters, then.into_iter().cloned().collect())).collect()
    }

    fn take_met(&mut self, crash: Option<&Evidence>) -> Vec<Occurrence> {
        let met = std::mem::take(&mut self.met).into_iter();
        // A crash in the unwinder has the throw on its stack, and says more.
        let last = |unwind: Evidence| {
            crash.filter(|it| it.site.thread == unwind.site.thread && is_within(it, &unwind)).cloned().unwrap_or(unwind)
        };
        met.filter_map(|(stale, unwind)| self.final_verdict(stale, true, vec![last(unwind)])).collect()
    }

    fn lose(&mut self, site: &Option<Site>, start: Address, loss: Loss, twins: &Twins<'_>) -> Option<Occurrence> {
        let tracked = Rc::make_mut(&mut self.tables).by_start.get_mut(&start)?;
        // The loss of the table takes the place of that of its code, unless that has been reported.
        if std::mem::replace(&mut tracked.is_lost, true) && !self.stale.contains_key(&start) {
            return None;
        }
        tracked.freed = site.clone().or(tracked.freed.take());
        if loss == Loss::Terminator {
            return Some(tracked.blame(FramesFault::Unterminated { name: tracked.name(), kind: self.kind }, None));
        }
        let twin = twins(&tracked.table.code).map(|entry| entry.site.stack.id);
        self.stale.insert(start, StaleTable { tracked: tracked.clone(), loss, twin });
        None
    }

    fn register(&mut self, site: &Site, table: &Arc<Table>, twins: &Twins<'_>, found: &mut Vec<Occurrence>) {
        let twin = twins(&table.code);
        let mut new = TrackedTable {
            table: Arc::clone(table),
            site: site.clone(),
            count: 1,
            displaced: None,
            image: None,
            freed: None,
            is_lost: false,
            was_remapped: false,
        };
        let overlap = self.tables.code.overlap(&table.code);
        // An entry that the older table's code has left behind is not this one's.
        new.image = twin.as_ref().filter(|_| overlap.is_none()).map(|entry| Arc::clone(&entry.image));
        found.extend(self.take_stale(true, Some(&new.evidence(Role::RegisterNext))));
        self.doubtful.remove(&table.start);

        match (self.misreading(&new), overlap) {
            (Some(misreading), _) => found.push(misreading),
            (None, Some((old, at))) => found.extend(self.overlap(old, &new, at, twin.map(|it| it.site.stack.id))),
            (None, None) => found.extend(self.disorder(&new)),
        }

        let tables = Rc::make_mut(&mut self.tables);
        if let Some(mut old) = tables.remove(table.start) {
            new.count += old.count;
            new.displaced = old.displaced.take();
            if old.is_lost {
                new.displaced = Some(Box::new(old));
            }
        }
        tables.insert(new);
    }

    /// `new` covers the code at `at`, as the table at `old` does. `twin` is as in [`FramesFault`].
    fn overlap(&mut self, old: Address, new: &TrackedTable, at: Address, twin: Option<u64>) -> Vec<Occurrence> {
        let mut found = Vec::from_iter(self.unless_remapped.remove(&old));
        let old = &self.tables.by_start[&old];
        let twin = twin.filter(|_| old.freed.is_some());
        // What looked like the old code in its old place is new code with the same bytes.
        if old.was_remapped && !old.is_lost {
            let stale = StaleTable { tracked: old.clone(), loss: Loss::CodeUnmapped, twin };
            found.push(self.verdict(stale, true, vec![new.evidence(Role::RegisterNext)]));
        }
        let fault = FramesFault::Overlap { at, old: old.name(), new: new.name(), kind: self.kind, twin };
        found.push(old.blame(fault, [new.evidence(Role::RegisterOver)]));
        found
    }

    /// Two FDEs of `new` that cover the same code, or another table that has code between those of `new`.
    fn disorder(&self, new: &TrackedTable) -> Option<Occurrence> {
        // A function that a linker has folded with another has two FDEs that agree.
        let clash = new.table.code.array_windows().find(|[one, next]| next.start < one.end && one != next);
        if let Some([_, next]) = clash {
            return Some(new.blame(FramesFault::OverlapWithin { at: next.start, name: new.name() }, None));
        }
        let span = span(&new.table).filter(|_| self.kind != UnwinderKind::Libunwind)?;
        let (old, at) = self.tables.spans.overlaps(&[span]).find(|&(old, _)| old != new.table.start)?;
        let old = &self.tables.by_start[&old];
        let fault = FramesFault::Interleaved { at, old: old.name(), new: new.name() };
        Some(old.blame(fault, [new.evidence(Role::RegisterAmid)]))
    }

    /// How the unwinder takes `new` for something that it is not, if it does.
    fn misreading(&self, new: &TrackedTable) -> Option<Occurrence> {
        let (table, name, kind) = (&new.table, new.name(), self.kind);
        let is_shared = |inner: &TrackedTable, outer: &TrackedTable| {
            let fault = match inner.table.starts_with_cie {
                true => FramesFault::Unterminated { name: outer.name(), kind },
                false => FramesFault::EachFde { name: inner.name(), kind },
            };
            let (first, second) = if inner.site.time < outer.site.time { (inner, outer) } else { (outer, inner) };
            first.blame(fault, [second.evidence(Role::RegisterAgain)])
        };
        let fault = match &table.flaw {
            _ if table.unit == Unit::Fde && table.starts_with_cie => FramesFault::WholeTable { name },
            Some(TableFlaw::Unterminated) => FramesFault::Unterminated { name, kind },
            Some(TableFlaw::Malformed { offset, why }) => {
                FramesFault::Malformed { name, offset: *offset, why: why.clone(), kind }
            }
            Some(TableFlaw::Inside { other }) => return Some(is_shared(new, self.tables.by_start.get(other)?)),
            None => {
                // The records of an older table count only if they still cover the same code.
                let later = self.tables.by_start.range(table.start..).find(|&(&start, _)| start != table.start);
                let (_, inner) = later.filter(|(start, _)| start.0 - table.start.0 < table.size)?;
                let is_same =
                    inner.freed.is_none() && inner.table.code.last().is_some_and(|code| table.code.contains(code));
                return is_same.then(|| is_shared(inner, new));
            }
        };
        Some(new.blame(fault, None))
    }

    fn may_be_unseen(&self, start: Address) -> bool {
        self.has_unseen_tables
            && !self.tables.by_start.contains_key(&start)
            && self.withdrawn.iter().all(|&(withdrawn, _)| withdrawn != start)
    }

    fn remember_withdrawal(&mut self, start: Address, site: &Site) {
        self.withdrawn.truncate(REMEMBERED_WITHDRAWALS - 1);
        self.withdrawn.push_front((start, site.clone()));
    }

    fn withdraw(&mut self, site: &Site, start: Address, is_empty: bool) -> Option<Occurrence> {
        let (then, tables) = (Evidence::new(Role::DeregisterFrames, site), Rc::make_mut(&mut self.tables));
        match tables.by_start.get_mut(&start) {
            Some(tracked) if tracked.count > 1 + tracked.displaced.as_ref().map_or(0, |it| it.count) => {
                tracked.count -= 1;
            }
            Some(tracked) => {
                let code = tracked.table.code.iter().filter(|code| !code.is_empty());
                self.withdrawal_times.extend(code.map(|code| (code.clone(), site.time)));
                // LLVM's libunwind drops all that it has for an address at once.
                let displaced = tables.remove(start).and_then(|tracked| tracked.displaced);
                if let Some(displaced) = displaced.filter(|_| self.kind != UnwinderKind::Libunwind) {
                    tables.insert(*displaced);
                }
            }
            // libgcc does nothing with an empty table.
            None if is_empty => return None,
            None => {
                let first = self.withdrawn.iter().find(|&&(withdrawn, _)| withdrawn == start);
                let fault = FramesFault::UnknownWithdrawal { start, is_repeated: first.is_some(), kind: self.kind };
                let evidence =
                    first.map(|(_, site)| Evidence::new(Role::DeregisterFrames, site)).into_iter().chain([then]);
                let origin = site.stack.get(1).cloned();
                return Some(Occurrence { fault: Fault::Frames(fault), origin, evidence: evidence.collect() });
            }
        }
        self.remember_withdrawal(start, site);
        let stale = self.stale.remove(&start)?;
        // libgcc reads a table's first word to deregister it. It crashes if that is gone, and keeps the table if that
        // is zero. From version 13 on, it also walks every FDE.
        let matters = match self.kind {
            UnwinderKind::OldLibgcc => stale.loss == Loss::TableUnmapped || is_empty,
            UnwinderKind::NewLibgcc => !stale.loss.is_of_code(),
            UnwinderKind::Libunwind | UnwinderKind::WithoutRegistration => false,
        };
        Some(self.verdict(stale, matters, vec![then]))
    }
}

/// Whether `inner` happened inside the call that `outer` is the entry of.
fn is_within(inner: &Evidence, outer: &Evidence) -> bool {
    outer.site.stack.get(1).is_some_and(|caller| inner.site.stack.contains(caller))
}
