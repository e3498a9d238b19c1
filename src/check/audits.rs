//! Decides when what an audit saw is certain to be a fault.
//!
//! An audit may catch another thread between two stores, and a JIT may link several entries before it announces them.
//! So most of what an audit finds is at first only suspected.

use std::collections::HashMap;
use std::hash::Hash;

use super::entries::Entries;
use super::fault::Fault;
use super::findings::{Evidence, Occurrence};
use crate::trace::{Address, Audit, Damage, Flaw, Moment, Site};

/// With no other thread to finish the job, an entry that is out of step at this many registrations will stay so.
const STRIKES: u32 = 2;

#[derive(Default)]
struct Suspect {
    /// The call of the hook at which it was first seen.
    seen_at: Option<Site>,
    seen_alone: bool,
    strikes: u32,
    /// It has been reported, or is not to be.
    judged: bool,
}

impl Suspect {
    fn evidence(&self) -> Option<Evidence> {
        self.seen_at.as_ref().map(|site| Evidence::new("noticed", site))
    }
}

/// How an entry is out of step with what the hook was told.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Step {
    Unannounced,
    Lingering,
    Unlisted { was_ever_listed: bool },
}

#[derive(Default)]
pub(super) struct Suspects {
    flaws: HashMap<Flaw, Suspect>,
    steps: HashMap<Address, (Step, Suspect)>,
    /// Damaged entries that no registration has followed yet.
    stale: HashMap<Address, Damage>,
}

impl Suspects {
    /// The hook has been told of `entry`, which explains whatever was out of step about it.
    ///
    /// Returns whether it had been found missing from the list.
    pub fn announced(&mut self, entry: Address) -> bool {
        matches!(self.steps.remove(&entry), Some((Step::Unlisted { .. }, _)))
    }

    pub fn is_judged(&self, entry: Address) -> bool {
        self.steps.get(&entry).is_some_and(|(_, suspect)| suspect.judged)
    }

    pub fn take_damage(&mut self, entry: Address) -> Option<Damage> {
        self.stale.remove(&entry)
    }

    /// The program has gone on to register more, so the stale entries now matter.
    pub fn went_on(&mut self, entries: &Entries, then: &Evidence, found: &mut Vec<Occurrence>) {
        for (entry, damage) in sorted(std::mem::take(&mut self.stale)) {
            found.extend(entries.get(entry).map(|entry| entry.stale(damage, true, Some(then.clone()))));
        }
    }

    pub fn audit(&mut self, audit: &Audit, entries: &Entries, found: &mut Vec<Occurrence>) {
        self.stale.extend(audit.damaged.iter().copied());
        self.judge_flaws(audit, entries, found);
        if audit.complete {
            self.judge_steps(audit, entries, found);
        }
    }

    fn judge_flaws(&mut self, audit: &Audit, entries: &Entries, found: &mut Vec<Occurrence>) {
        let mut earlier = std::mem::take(&mut self.flaws);
        for &flaw in &audit.flaws {
            let before = earlier.remove(&flaw);
            let certain = match &audit.moment {
                // A thread that comes to the hook again has been through the JIT's lock, so whoever was halfway
                // through a change has finished.
                Moment::Hook { site, alone, .. } => {
                    *alone
                        || before.as_ref().and_then(|it| it.seen_at.as_ref()).is_some_and(|it| it.thread == site.thread)
                }
                Moment::Birth => false,
                Moment::End { running, .. } => !running,
            };
            let mut suspect = before.unwrap_or_else(|| first_sight(&audit.moment));
            match flaw {
                // Memory that is given back on the way out is a stale entry, like an image that is.
                Flaw::Freed { entry } if certain && !matches!(audit.moment, Moment::Hook { registering: true, .. }) => {
                    self.stale.extend((!suspect.judged).then_some((entry, Damage::EntryFreed)));
                }
                _ if certain && !std::mem::replace(&mut suspect.judged, true) => {
                    let culprit = flaw.entry().and_then(|entry| entries.get(entry));
                    let evidence =
                        culprit.map(|entry| entry.evidence("register")).into_iter().chain(suspect.evidence());
                    found.push(Occurrence { fault: Fault::Broken(flaw), origin: None, evidence: evidence.collect() });
                }
                _ => {}
            }
            self.flaws.insert(flaw, suspect);
        }
    }

    fn judge_steps(&mut self, audit: &Audit, entries: &Entries, found: &mut Vec<Occurrence>) {
        let unannounced = audit.unannounced.iter().map(|&entry| (entry, Step::Unannounced));
        let lingering = audit.lingering.iter().map(|&entry| (entry, Step::Lingering));
        let unlisted =
            audit.unlisted.iter().map(|it| (it.entry, Step::Unlisted { was_ever_listed: it.was_ever_listed }));

        let mut earlier = std::mem::take(&mut self.steps);
        for (entry, step) in unannounced.chain(lingering).chain(unlisted) {
            let mut suspect = earlier.remove(&entry).map_or_else(|| first_sight(&audit.moment), |(_, it)| it);
            suspect.strikes += u32::from(matches!(audit.moment, Moment::Hook { registering: true, alone: true, .. }));
            // Entries that are waiting to be announced may well see others announced before them.
            if suspect.strikes >= STRIKES && step != Step::Unannounced {
                convict(entry, step, &mut suspect, entries, found);
            }
            self.steps.insert(entry, (step, suspect));
        }
        // These came and went, and the hook heard of neither.
        for (entry, (step, mut suspect)) in sorted(earlier) {
            if step == Step::Unannounced && suspect.seen_alone {
                convict(entry, step, &mut suspect, entries, found);
            }
        }

        if let Moment::End { interrupted, .. } = audit.moment {
            let excused = self.steps.values().filter(|(_, suspect)| !suspect.judged).count() <= interrupted;
            for (entry, (step, mut suspect)) in sorted(std::mem::take(&mut self.steps)) {
                if !excused || suspect.seen_alone {
                    convict(entry, step, &mut suspect, entries, found);
                }
            }
        }
    }

    /// The list is gone, so the hook will hear no more. With `abandoned`, it lives on out of our sight.
    pub fn close(self, abandoned: bool, entries: &Entries, found: &mut Vec<Occurrence>) {
        for (entry, (step, mut suspect)) in sorted(self.steps) {
            if suspect.seen_alone && !abandoned {
                convict(entry, step, &mut suspect, entries, found);
            }
        }
        for (entry, damage) in sorted(self.stale) {
            found.extend(entries.get(entry).map(|entry| entry.stale(damage, false, None)));
        }
    }
}

fn first_sight(moment: &Moment) -> Suspect {
    match moment {
        Moment::Hook { site, alone, .. } => {
            Suspect { seen_at: Some(site.clone()), seen_alone: *alone, ..Suspect::default() }
        }
        // The parent answers for it, if it is a fault at all.
        Moment::Birth => Suspect { judged: true, ..Suspect::default() },
        Moment::End { .. } => Suspect::default(),
    }
}

fn convict(at: Address, step: Step, suspect: &mut Suspect, entries: &Entries, found: &mut Vec<Occurrence>) {
    if std::mem::replace(&mut suspect.judged, true) {
        return;
    }
    let noticed = suspect.evidence();
    let unowned = |fault: Fault| Occurrence { fault, origin: None, evidence: noticed.iter().cloned().collect() };
    found.extend(match step {
        Step::Unannounced => Some(unowned(Fault::JoinedSilently { entry: at })),
        Step::Lingering => Some(unowned(Fault::NeverUnlinked { entry: at })),
        Step::Unlisted { was_ever_listed } => entries.get(at).map(|entry| {
            let name = entry.name();
            let fault = if was_ever_listed { Fault::LeftSilently { name } } else { Fault::NeverLinked { name } };
            entry.blame(fault, noticed.clone())
        }),
    });
}

/// So that the same events always give the same report.
fn sorted<K: Ord + Hash + Copy, V>(map: HashMap<K, V>) -> Vec<(K, V)> {
    let mut pairs: Vec<_> = map.into_iter().collect();
    pairs.sort_by_key(|&(key, _)| key);
    pairs
}
