//! The rules for one list.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use super::after_attach::AfterAttach;
use super::audits::Suspects;
use super::entries::{Entries, TrackedEntry};
use super::keys::Keys;
use super::merges::Merges;
use super::opaque::OpaqueEntries;
use super::surveys;
use super::unplaced::UnplacedSections;
use crate::detector::check::faults::{Consumer, DescriptionFault, Fault};
use crate::detector::check::findings::{Evidence, Findings, Occurrence};
use crate::detector::check::role::Role;
use crate::detector::trace::{
    Address, Audit, BlindSpot, Damage, Ending, ImageDefect, Module, Moment, Notice, Observation, Part, Point, Release,
    Site, Unchecked, Untruth,
};

pub(super) struct ListRules {
    pub process: u32,
    pub owner: Arc<Module>,
    /// Its first registration.
    pub first_use: Option<Site>,
    /// A forked child shares these with its parent until one of them changes them.
    pub entries: Rc<Entries>,
    keys: Rc<Keys>,
    suspects: Suspects,
    merges: Merges,
    opaque: OpaqueEntries,
    unplaced: UnplacedSections,
    /// The latest registration, which the audit that follows it holds against stale entries.
    latest: Option<Evidence>,
    /// The entries whose code the latest audit has found gone.
    codeless: Vec<Address>,
    ending: Option<Ending>,
    /// It was out of step when a fork made it, so we cannot know what it should hold.
    pub is_torn: bool,
    /// Calls of the hook since then.
    unjudged: u64,
    /// No debugger reads it.
    pub is_unread: bool,
    /// It is there if the list was in use before jitsan came.
    after_attach: Option<AfterAttach>,
}

impl ListRules {
    pub fn new(process: u32, owner: Arc<Module>) -> Self {
        Self {
            process,
            owner,
            first_use: None,
            entries: Rc::default(),
            keys: Rc::default(),
            suspects: Suspects::default(),
            merges: Merges::default(),
            opaque: OpaqueEntries::default(),
            unplaced: UnplacedSections::default(),
            latest: None,
            codeless: Vec::new(),
            ending: None,
            is_torn: false,
            unjudged: 0,
            is_unread: false,
            after_attach: None,
        }
    }

    pub fn fork(&self, process: u32) -> Self {
        let mut keys = Rc::clone(&self.keys);
        if keys.is_unsettled() {
            // They are the parent's to report.
            Rc::make_mut(&mut keys).settle();
        }
        let (first_use, entries) = (self.first_use.clone(), Rc::clone(&self.entries));
        let after_attach = self.after_attach.as_ref().map(|_| AfterAttach::default());
        Self {
            first_use,
            entries,
            keys,
            after_attach,
            is_torn: self.is_torn,
            is_unread: self.is_unread,
            ..Self::new(process, Arc::clone(&self.owner))
        }
    }

    pub fn observe(&mut self, what: &Observation, findings: &mut Findings) {
        let mut found = Vec::new();
        self.is_unread |=
            matches!(what, Observation::WrongHook { .. } | Observation::Unread { .. } | Observation::Shadowed { .. });
        match what {
            Observation::Audit(Audit { moment: Moment::Birth, .. }) => self.is_torn = true,
            Observation::Hook { .. } if self.is_torn => self.unjudged += 1,
            Observation::Audit(_) | Observation::Freed { .. } | Observation::AbortedLoad { .. } if self.is_torn => {}
            Observation::Hook { site, version, notice } => {
                let is_unsure = matches!(notice, Notice::Unregister { image_has_changed: true, .. });
                findings.unchecked.within(&self.owner).add(BlindSpot::ChangedImage, u64::from(is_unsure));
                self.hook(site, *version, notice, &mut found);
            }
            Observation::Found(survey) => {
                found = surveys::judge(
                    survey,
                    Rc::make_mut(&mut self.entries),
                    &mut findings.unchecked.within(&self.owner),
                );
                survey.entries.iter().for_each(|it| self.opaque.registered(it.entry, &it.image, false));
                self.first_use = (!survey.entries.is_empty()).then(|| survey.site.clone());
                self.unplaced.images += survey.entries.len() as u64;
                self.after_attach = Some(AfterAttach::default());
            }
            Observation::Settled { site, joined, left } => {
                let entries = Rc::make_mut(&mut self.entries);
                left.iter().for_each(|&entry| _ = entries.remove(entry));
                joined.iter().for_each(|it| entries.insert(&surveys::tracked(it, site)));
                let settled = joined.iter().map(|it| it.entry).chain(left.iter().copied());
                self.after_attach.get_or_insert_default().settle(settled);
            }
            Observation::WrongHook { site, hook } => {
                let fault = Fault::HookMismatch { hook: hook.name(), descriptor: self.owner.name() };
                found.push(Occurrence { origin: None, ..at_hook(fault, site) });
            }
            Observation::Unread { site, instead } => {
                let instead = (*instead != self.owner).then(|| instead.name());
                let fault = Fault::UnreadDescriptor { descriptor: self.owner.name(), instead };
                found.push(Occurrence { origin: None, ..at_hook(fault, site) });
            }
            Observation::Shadowed { site } => {
                let fault = Fault::ShadowedSymbols { file: self.owner.name() };
                found.push(Occurrence { origin: None, ..at_hook(fault, site) });
            }
            Observation::Freeing { site, key } => {
                for (occurrence, count) in Rc::make_mut(&mut self.keys).free(*key, site) {
                    findings.add_many(&self.owner, occurrence, count);
                }
            }
            Observation::Released { key } => Rc::make_mut(&mut self.keys).release(*key),
            Observation::AbortedLoad { site, key } => Rc::make_mut(&mut self.keys).aborted_load(*key, site),
            &Observation::Freed { ref site, entry, part, how, linked } => self.freed(site, entry, part, how, linked),
            Observation::AfterDestructor { destroyed, site, key, is_free } => {
                let method = if *is_free { "notifyFreeingObject" } else { "notifyObjectLoaded" };
                let evidence =
                    vec![Evidence::new(Role::Destroyed, destroyed), Evidence::of_key(Role::LateCall, site, *key)];
                let origin = site.stack.get(1).cloned();
                found.push(Occurrence { fault: Fault::ListenerDestroyed { method }, origin, evidence });
            }

            Observation::Names { entry, code } => Rc::make_mut(&mut self.entries).set_names(*entry, code),
            Observation::Untrue { entry, untruth } => found.extend(self.untrue(*entry, untruth)),
            Observation::Audit(audit) => self.audit(audit, &mut found, &mut findings.unchecked),
            Observation::Ended(ending) => self.ending = Some(ending.clone()),
            Observation::Met { held, arrived } => found.push(race(held, arrived)),
            Observation::Opened { .. } | Observation::Forked { .. } | Observation::Closed => {}
        }
        if let &Observation::Hook { notice: Notice::Register { key: Some(key), .. }, .. } = what
            && let Some(reuse) = self.keys.new_reuse(key)
        {
            findings.foresee(&self.owner, reuse);
        }
        for occurrence in found {
            findings.add(&self.owner, occurrence);
        }
    }

    fn untrue(&mut self, entry: Address, untruth: &Untruth) -> Option<Occurrence> {
        let entry = self.entries.get(entry)?;
        let fault = DescriptionFault::Untrue {
            consumer: Consumer::Debuggers,
            name: entry.image.title(),
            untruth: untruth.clone(),
        };
        let occurrence = entry.blame(Fault::Description(fault), None);
        if let Untruth::AllocatedAtZero { .. } = untruth {
            self.unplaced.add(occurrence);
            return None;
        }
        Some(occurrence)
    }

    fn audit(&mut self, audit: &Audit, found: &mut Vec<Occurrence>, unchecked: &mut Unchecked) {
        let mut audit = match &mut self.after_attach {
            Some(after_attach) => Cow::Owned(after_attach.excuse(audit)),
            None => Cow::Borrowed(audit),
        };
        if matches!(audit.moment, Moment::Detaching) {
            let unmapped = audit.to_mut().damaged.extract_if(.., |&mut (_, damage)| damage == Damage::CodeUnmapped);
            unchecked.within(&self.owner).add(BlindSpot::UnmappedAtDetach, unmapped.count() as u64);
        }
        self.suspects.audit(&audit, &self.entries, found);
        self.codeless.clone_from(&audit.codeless);
        if let (Moment::Hook { registering: true, .. }, Some(latest)) = (&audit.moment, &self.latest) {
            self.suspects.went_on(&self.entries, latest, found);
        }
    }

    fn hook(&mut self, site: &Site, version: u32, notice: &Notice, found: &mut Vec<Occurrence>) {
        if version != 1 {
            found.push(Occurrence { origin: None, ..at_hook(Fault::BadVersion(version), site) });
        }
        match notice {
            &Notice::Register { entry: address, ref image, key, ref origin } => {
                self.first_use.get_or_insert_with(|| site.clone());
                let Some(image) = image.clone() else {
                    return found.push(at_hook(Fault::UnreadableEntry { entry: address }, site));
                };
                self.register(
                    Arc::new(TrackedEntry { address, site: site.clone(), image, key, origin: origin.clone() }),
                    found,
                );
            }
            &Notice::Unregister { entry, damage, code_is_unchanged, .. } => {
                found.extend(self.merges.withdrawn(entry, code_is_unchanged, &self.entries));
                self.unregister(entry, damage, site, found);
            }
            &Notice::Invalid { action } => found.push(at_hook(Fault::BadAction(action), site)),
            Notice::Nothing => {}
        }
    }

    fn register(&mut self, entry: Arc<TrackedEntry>, found: &mut Vec<Occurrence>) {
        let (image, latest) = (&entry.image, entry.evidence(Role::RegisterNext));
        self.suspects.went_on(&self.entries, &latest, found);
        self.latest = Some(latest);
        self.unplaced.images += 1;
        found.extend(image.defect.as_ref().map(|defect| {
            let fault = match defect {
                ImageDefect::Unreadable => Fault::UnreadableImage { image: image.address, size: image.size },
                ImageDefect::Malformed(why) => Fault::MalformedImage { image: image.address, why: why.clone() },
            };
            entry.blame(fault, None)
        }));

        let entries = Rc::make_mut(&mut self.entries);
        let (judged, had_left) =
            (self.suspects.is_judged(entry.address), self.suspects.announced(entry.address, entry.site.thread));
        let old = entries.remove(entry.address).filter(|_| !judged);
        if let Some(after_attach) =
            self.after_attach.as_mut().filter(|_| old.as_ref().is_some_and(|it| it.site.is_unseen()))
        {
            after_attach.excused += 1;
        } else if let Some(old) = old {
            // With another image, this is a new entry in the memory of one that was dropped without a word.
            let again = !had_left && old.has_same_image(&entry) && old.image.address == image.address;
            let name = old.name();
            let fault = if again { Fault::DuplicateRegister { name } } else { Fault::LeftSilently { name } };
            found.push(old.blame(fault, Some(entry.evidence(Role::RegisterAgain))));
        }
        if image.defect.is_none() {
            found.extend(self.merges.registered(&entry, entries));
        }
        self.opaque.registered(entry.address, image, entries.is_empty());
        entries.insert(&entry);
        if let Some(key) = entry.key {
            Rc::make_mut(&mut self.keys).load(key, &entry);
        }
    }

    fn unregister(&mut self, at: Address, damage: Option<Damage>, site: &Site, found: &mut Vec<Occurrence>) {
        self.suspects.announced(at, site.thread);
        self.opaque.unregistered(at);
        let is_first = self.after_attach.as_mut().is_some_and(|after_attach| after_attach.withdrawn(at));
        let Some(entry) = self.entries.get(at) else {
            match self.after_attach.as_mut().filter(|_| is_first) {
                Some(after_attach) => after_attach.excused += 1,
                None => found.push(at_hook(Fault::UnknownUnregister { entry: at }, site)),
            }
            return;
        };
        // The key of an entry from before jitsan came is unknown, and so is its free notice.
        let noticed = Rc::make_mut(&mut self.keys).withdraw(entry) || entry.site.is_unseen();
        let damage = match self.entries.has_lost(at, Part::Entry).then_some(Damage::EntryFreed).or(damage) {
            // lldb finds what to unload by reading the entry now, so this one matters at once.
            Some(damage @ (Damage::EntryChanged | Damage::EntryFreed)) => Some((damage, true)),
            // An owner that frees its code and then says so has left nothing behind.
            Some(damage) if !noticed => Some((damage, false)),
            _ => None,
        };
        let earlier = self.suspects.take_damage(at).map(|damage| (damage, false));
        if let Some((damage, lasting)) = damage.or(earlier) {
            found.extend(self.entries.stale(at, damage, lasting, Some(Evidence::new(Role::Unregister, site))));
        }
        Rc::make_mut(&mut self.entries).remove(at);
    }

    fn freed(&mut self, site: &Site, at: Address, part: Part, how: Release, linked: bool) {
        let Some(entry) = self.entries.get(at) else { return };
        let damage = match (part, how) {
            (Part::Key, _) => return Rc::make_mut(&mut self.keys).memory_freed(entry, site),
            (Part::Entry, _) => Some(Damage::EntryFreed),
            (Part::Image, Release::Heap) => Some(Damage::ImageFreed),
            (Part::Image, Release::Unmap) => Some(Damage::ImageUnmapped),
            // A JIT may map its code again in place, or withdraw dead code only when new code needs the address.
            (Part::Code, _) => None,
        };
        Rc::make_mut(&mut self.entries).note_freed(at, part, site);
        if let Some(damage) = damage.filter(|_| linked) {
            self.suspects.damaged(at, damage);
        }
    }

    pub fn close(mut self, findings: &mut Findings) {
        findings.unchecked.within(&self.owner).add(BlindSpot::TornFork, self.unjudged);
        self.opaque.report(&mut findings.unchecked.within(&self.owner));
        if let Some((occurrence, count)) = self.unplaced.verdict() {
            findings.add_many(&self.owner, occurrence, count);
        }
        self.after_attach
            .iter()
            .for_each(|after_attach| after_attach.report(&mut findings.unchecked.within(&self.owner)));
        if self.keys.is_unsettled() {
            for (occurrence, count) in Rc::make_mut(&mut self.keys).settle() {
                findings.add_many(&self.owner, occurrence, count);
            }
        }
        let mut found =
            self.suspects.close(self.ending.as_ref(), &self.entries, &mut findings.unchecked.within(&self.owner));
        let (overlaps, undecided) =
            self.merges.close(|thread| self.ending.as_ref().is_none_or(|it| it.may_have_cut(thread)));
        found.extend(overlaps);
        findings.unchecked.within(&self.owner).add(BlindSpot::CutShort, undecided);
        match &self.ending {
            Some(Ending { untold: Some(_), halfway, .. }) if !halfway.is_empty() => {
                findings.unchecked.within(&self.owner).add(BlindSpot::CutShort, 1);
            }
            // An entry that is still listed says more, since it has a name.
            &Some(Ending { untold: Some(entry), .. }) if found.is_empty() => {
                found.push(Occurrence { fault: Fault::HookNeverCalled { entry }, origin: None, evidence: Vec::new() });
            }
            _ => {}
        }
        let codeless = self.codeless.iter().filter(|_| self.ending.is_some()).filter_map(|&at| self.entries.get(at));
        found.extend(codeless.filter_map(|it| Occurrence::test_leak(&it.evidence(Role::Register), it.origin.as_ref())));
        for occurrence in found {
            findings.add(&self.owner, occurrence);
        }
    }
}

fn at_hook(fault: Fault, site: &Site) -> Occurrence {
    Occurrence { fault, origin: site.stack.get(1).cloned(), evidence: vec![Evidence::new(Role::Hook, site)] }
}

fn race(held: &(Point, Site), arrived: &(Point, Site)) -> Occurrence {
    let fault = if (held.0, arrived.0) == (Point::Write, Point::Write) { Fault::ListRace } else { Fault::NotifyRace };
    let first = if held.0 == Point::Write { Role::HeldAtWrite } else { Role::HeldAtHook };
    let second = if arrived.0 == Point::Write { Role::Write } else { Role::HookMeanwhile };
    Occurrence { fault, origin: None, evidence: vec![Evidence::new(first, &held.1), Evidence::new(second, &arrived.1)] }
}
