//! Decides what one look at a list proves, when nothing is known of how it came to be.

use std::sync::Arc;

use super::entries::{Entries, TrackedEntry};
use crate::detector::check::faults::Fault;
use crate::detector::check::findings::Occurrence;
use crate::detector::check::role::Role;
use crate::detector::trace::{BlindSpot, Damage, FoundEntry, ImageDefect, Site, Survey, UncheckedIn};

pub(super) fn tracked(found: &FoundEntry, site: &Site) -> Arc<TrackedEntry> {
    let (address, image) = (found.entry, Arc::clone(&found.image));
    Arc::new(TrackedEntry { address, site: site.clone(), image, key: None, origin: None })
}

/// Adds the survey's entries to `entries`, and returns the faults among them.
pub(super) fn judge(survey: &Survey, entries: &mut Entries, unchecked: &mut UncheckedIn<'_>) -> Vec<Occurrence> {
    // Links that are torn stay so if no thread is going to finish the change.
    let (lasting, passing) = survey.torn_links.split_at(if survey.is_at_rest { survey.torn_links.len() } else { 0 });
    let (mut faults, mut undecided) = (Vec::new(), passing.len());
    for (place, found) in survey.entries.iter().enumerate().rev() {
        let entry = tracked(found, &survey.site);
        let stale = |damage, lasting| {
            let keyed = survey.has_listener;
            Some(entry.blame(Fault::Stale { name: entry.name(), damage, lasting, keyed, withdrawn: false }, None))
        };
        let own = match (found.damage, &found.image.defect) {
            (Some(Damage::CodeUnmapped), _) if !found.is_running && !survey.has_listener => {
                unchecked.add(BlindSpot::UnmappedCode, 1);
                None
            }
            // The owner of the newest entry may be about to withdraw it.
            (Some(damage @ Damage::CodeUnmapped), _) => stale(damage, found.is_running || place > 0),
            (Some(damage), _) => stale(damage, true),
            (None, Some(ImageDefect::Malformed(why))) => {
                Some(entry.blame(Fault::MalformedImage { image: found.image.address, why: why.clone() }, None))
            }
            (None, _) => None,
        };
        let collision = entries.collision(&entry).filter(|_| found.image.defect.is_none());
        if place == 0 && survey.head_is_unsettled && !found.is_running {
            undecided += usize::from(own.is_some() || collision.is_some());
        } else {
            faults.extend(own.into_iter().chain(collision));
        }
        entries.insert(&entry);
    }
    unchecked.add(BlindSpot::UnfinishedAtAttach, undecided as u64);

    let links = survey.flaws.iter().chain(lasting).map(|&flaw| (Fault::Broken(flaw), flaw.entry()));
    let version = survey.entries.first().filter(|_| survey.version != 1);
    for (fault, entry) in links.chain(version.map(|head| (Fault::BadVersion(survey.version), Some(head.entry)))) {
        let evidence = Vec::from_iter(entry.and_then(|at| entries.get(at)).map(|entry| entry.evidence(Role::Register)));
        faults.push(Occurrence { fault, origin: None, evidence });
    }
    faults
}
