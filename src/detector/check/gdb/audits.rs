//! Decides when what an audit saw is certain to be a fault.
//!
//! An audit may catch another thread between two stores, and a JIT may link several entries before it announces them.
//! So most of what an audit finds is at first only suspected. It is a fault once the change that it belongs to is seen
//! to be over, and is reported as unchecked if that is never seen.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use super::entries::Entries;
use super::progress::{HookAudit, Progress};
use crate::detector::check::faults::Fault;
use crate::detector::check::findings::{Evidence, Occurrence};
use crate::detector::check::role::Role;
use crate::detector::trace::{Address, Audit, BlindSpot, Damage, Ending, Flaw, Image, Moment, Part, Site, UncheckedIn};

/// A thread that has told the hook of a change, and then gone on to register this many batches, will never make it.
const STRIKES: u32 = 2;

/// Threads beyond this many are not remembered as having seen a fault.
const WITNESS_LIMIT: usize = 64;

#[derive(Default)]
struct Suspect {
    /// The first audit at the hook that found it, other than that of its own notice, and the thread that was there.
    since: Option<HookAudit>,
    /// The call of the hook at which it was first seen.
    seen_at: Option<Site>,
    /// The threads at whose calls it has been seen.
    witnesses: Vec<u32>,
    /// It is no glimpse of another thread's work in progress: there is no other thread, or one of them has seen it
    /// twice. That one has been through the JIT's lock in between, so whoever was halfway through has finished.
    lasts: bool,
    strikes: u32,
    /// The image of an entry that was never announced.
    image: Option<Arc<Image>>,
    /// It has been reported.
    judged: bool,
}

impl Suspect {
    fn see(&mut self, moment: &Moment) {
        if let Moment::Hook { site, alone, .. } = moment {
            self.seen_at.get_or_insert_with(|| site.clone());
            self.lasts |= *alone || self.witnesses.contains(&site.thread);
            if !self.lasts && self.witnesses.len() < WITNESS_LIMIT {
                self.witnesses.push(site.thread);
            }
        }
    }

    fn first_witness(&self) -> Option<u32> {
        self.seen_at.as_ref().map(|site| site.thread)
    }

    fn evidence(&self) -> Option<Evidence> {
        self.seen_at.as_ref().map(|site| Evidence { image: self.image.clone(), ..Evidence::new(Role::Noticed, site) })
    }
}

/// How an entry is out of step with what the hook was told.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Step {
    Unannounced,
    Lingering,
    Unlisted { was_ever_listed: bool },
}

impl Step {
    /// The hook has been told, and only the links are still to be changed.
    fn hook_came_first(self) -> bool {
        matches!(self, Self::Lingering | Self::Unlisted { was_ever_listed: false })
    }
}

#[derive(Default)]
pub(super) struct Suspects {
    flaws: HashMap<Flaw, Suspect>,
    steps: HashMap<Address, (Step, Suspect)>,
    /// Damaged entries that no registration has followed yet.
    stale: HashMap<Address, Damage>,
    progress: Progress,
    /// The latest audit has reached the end of the list, so `steps` is up to date.
    is_current: bool,
}

impl Suspects {
    /// Thread number `thread` has told the hook of `entry`, which explains whatever was out of step about it.
    ///
    /// Returns whether it had been found missing from the list.
    pub fn announced(&mut self, entry: Address, thread: u32) -> bool {
        let suspect = self.steps.remove(&entry);
        self.progress.announced(thread, suspect.as_ref().and_then(|(_, suspect)| suspect.since));
        matches!(suspect, Some((Step::Unlisted { .. }, _)))
    }

    pub fn is_judged(&self, entry: Address) -> bool {
        self.steps.get(&entry).is_some_and(|(_, suspect)| suspect.judged)
    }

    pub fn damaged(&mut self, entry: Address, damage: Damage) {
        // Losing the entry itself is worse than losing its image.
        if damage == Damage::EntryFreed || !self.stale.contains_key(&entry) {
            self.stale.insert(entry, damage);
        }
    }

    pub fn take_damage(&mut self, entry: Address) -> Option<Damage> {
        self.stale.remove(&entry)
    }

    /// The program has gone on to register more, so the stale entries now matter.
    pub fn went_on(&mut self, entries: &Entries, then: &Evidence, found: &mut Vec<Occurrence>) {
        for (entry, damage) in sorted(std::mem::take(&mut self.stale)) {
            found.extend(entries.stale(entry, damage, true, Some(then.clone())));
        }
    }

    pub fn audit(&mut self, audit: &Audit, entries: &Entries, found: &mut Vec<Occurrence>) {
        self.stale.extend(audit.damaged.iter().copied());
        self.is_current = audit.complete;
        self.judge_flaws(audit, entries, found);
        if audit.complete {
            self.judge_steps(audit, entries, found);
            name_together(found);
        }
    }

    fn judge_flaws(&mut self, audit: &Audit, entries: &Entries, found: &mut Vec<Occurrence>) {
        let mut earlier = std::mem::take(&mut self.flaws);
        for &flaw in &audit.flaws {
            let mut suspect = earlier.remove(&flaw).unwrap_or_default();
            suspect.see(&audit.moment);
            // A JIT may take a whole chain off the list, and then withdraw its entries one by one.
            if let Moment::Hook { registering, .. } = audit.moment
                && suspect.lasts
                && (registering || !matches!(flaw, Flaw::CutOff { .. }))
            {
                self.convict_flaw(flaw, &mut suspect, registering, entries, found);
            }
            self.flaws.insert(flaw, suspect);
        }
    }

    fn convict_flaw(
        &mut self,
        flaw: Flaw,
        suspect: &mut Suspect,
        registering: bool,
        entries: &Entries,
        found: &mut Vec<Occurrence>,
    ) {
        match flaw {
            _ if suspect.judged => {}
            // The free itself was seen, and is reported.
            Flaw::Freed { entry } if entries.has_lost(entry, Part::Entry) => {}
            // Memory that is given back on the way out is a stale entry, like an image that is.
            Flaw::Freed { entry } if !registering => drop(self.stale.insert(entry, Damage::EntryFreed)),
            _ => {
                suspect.judged = true;
                let culprit = flaw.entry().and_then(|entry| entries.get(entry));
                let evidence =
                    culprit.map(|entry| entry.evidence(Role::Register)).into_iter().chain(suspect.evidence());
                found.push(Occurrence { fault: Fault::Broken(flaw), origin: None, evidence: evidence.collect() });
            }
        }
    }

    fn judge_steps(&mut self, audit: &Audit, entries: &Entries, found: &mut Vec<Occurrence>) {
        let unannounced = audit.unannounced.iter().map(|&entry| (entry, Step::Unannounced));
        let lingering = audit.lingering.iter().map(|&entry| (entry, Step::Lingering));
        let unlisted =
            audit.unlisted.iter().map(|it| (it.entry, Step::Unlisted { was_ever_listed: it.was_ever_listed }));

        let sighting = self.progress.audited(&audit.moment);
        let mut earlier = std::mem::take(&mut self.steps);
        for (entry, step) in unannounced.chain(lingering).chain(unlisted) {
            let mut suspect = earlier.remove(&entry).map(|(_, suspect)| suspect).unwrap_or_default();
            // From the next call on, such an entry is either at fault or part of some new change, like any other.
            let is_own_notice = step.hook_came_first() && suspect.seen_at.is_none();
            suspect.since = suspect.since.or(sighting.filter(|_| !is_own_notice));
            if let Moment::Hook { site, registering: true, .. } = &audit.moment {
                let by_announcer = step.hook_came_first() && suspect.first_witness() == Some(site.thread);
                suspect.strikes += u32::from(by_announcer && self.progress.is_fresh);
            }
            suspect.see(&audit.moment);
            let described = audit.described.iter().find(|(described, _)| *described == entry);
            suspect.image = described.map(|(_, image)| Arc::clone(image)).or(suspect.image);
            if suspect.strikes >= STRIKES {
                report_fault(entry, step, &mut suspect, entries, found);
            }
            self.steps.insert(entry, (step, suspect));
        }
        // These came and went, and the hook heard of neither.
        for (entry, (step, mut suspect)) in sorted(earlier) {
            if step == Step::Unannounced && suspect.lasts {
                report_fault(entry, step, &mut suspect, entries, found);
            }
        }
    }

    /// The hook will hear no more. `ending` is there if the latest audit has seen the list's last state.
    pub fn close(
        mut self,
        ending: Option<&Ending>,
        entries: &Entries,
        unchecked: &mut UncheckedIn<'_>,
    ) -> Vec<Occurrence> {
        let (mut found, mut undecided) = (Vec::new(), 0);
        let is_quiet = ending.is_some_and(|ending| ending.halfway.is_empty());
        for (flaw, mut suspect) in sorted(std::mem::take(&mut self.flaws)) {
            // Whatever else a thread has left to do when it calls the hook, the links are whole.
            let is_old = ending.is_some() && suspect.seen_at.is_some() && !matches!(flaw, Flaw::CutOff { .. });
            if is_quiet || is_old {
                self.convict_flaw(flaw, &mut suspect, false, entries, &mut found);
            } else if !matches!(flaw, Flaw::Freed { entry } if entries.has_lost(entry, Part::Entry)) {
                undecided += u64::from(!suspect.judged);
            }
        }
        for (entry, (step, mut suspect)) in sorted(self.steps) {
            // Nothing but an audit shows that the links have caught up with the hook.
            let ending = ending.filter(|_| self.is_current || !step.hook_came_first());
            let is_over = ending.is_some_and(|ending| match suspect.since {
                None if step.hook_came_first() => is_quiet,
                since => self.progress.is_over(entry, since, ending),
            });
            if is_over {
                report_fault(entry, step, &mut suspect, entries, &mut found);
            }
            undecided += u64::from(!suspect.judged);
        }
        name_together(&mut found);
        unchecked.add(BlindSpot::CutShort, undecided);

        // After a crash, a debugger reads the list from the core file.
        let lasting = ending.is_some_and(|ending| ending.by_signal);
        found
            .extend(sorted(self.stale).into_iter().filter_map(|(at, damage)| entries.stale(at, damage, lasting, None)));
        found
    }
}

fn report_fault(at: Address, step: Step, suspect: &mut Suspect, entries: &Entries, found: &mut Vec<Occurrence>) {
    if std::mem::replace(&mut suspect.judged, true) {
        return;
    }
    let noticed = suspect.evidence();
    let unowned = |fault: Fault| Occurrence { fault, origin: None, evidence: noticed.iter().cloned().collect() };
    found.extend(match step {
        Step::Unannounced => {
            let name = suspect.image.as_ref().filter(|it| it.function_count > 0).map(|image| image.name());
            let names = vec![name.unwrap_or_else(|| format!("entry {at}"))];
            Some(unowned(Fault::JoinedSilently { names, hook_is_called: noticed.is_some() }))
        }
        Step::Lingering => Some(unowned(Fault::NeverUnlinked { entry: at })),
        Step::Unlisted { was_ever_listed } => entries.get(at).map(|entry| {
            let name = entry.name();
            let fault = if was_ever_listed { Fault::LeftSilently { name } } else { Fault::NeverLinked { name } };
            entry.blame(fault, noticed.clone())
        }),
    });
}

/// A finding describes its first occurrence, so that one takes the names of all that joined silently with it.
fn name_together(found: &mut [Occurrence]) {
    let mut joined = found.iter_mut().filter_map(|occurrence| match &mut occurrence.fault {
        Fault::JoinedSilently { names, .. } => Some(names),
        _ => None,
    });
    if let Some(first) = joined.next() {
        first.extend(joined.flat_map(|names| names.clone()));
    }
}

/// So that the same events always give the same report.
fn sorted<K: Ord + Hash + Copy, V>(map: HashMap<K, V>) -> Vec<(K, V)> {
    let mut pairs: Vec<_> = map.into_iter().collect();
    pairs.sort_by_key(|&(key, _)| key);
    pairs
}
