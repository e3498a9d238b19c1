//! Decides whether a forked child was waiting for a registration lock that a thread of its parent held at the fork.
//!
//! That thread does not exist in the child, so the wait never ends. The lock is taken for the JIT's if its holder is a
//! thread that calls the hook, and the child is waiting inside a function that leads to the hook.

use std::collections::BTreeSet;

use crate::detector::check::faults::Fault;
use crate::detector::check::findings::{Evidence, Findings, Occurrence};
use crate::detector::check::role::Role;
use crate::detector::trace::{BlindSpot, ForkPoint, ForkWait, Registrar, Sleep};

#[derive(Default)]
pub struct ForkLocks {
    /// The threads whose waits have been reported, each after its process.
    reported: BTreeSet<(u32, u32)>,
}

impl ForkLocks {
    pub fn observe(&mut self, ForkWait { process, forks, sleep }: &ForkWait, findings: &mut Findings) {
        let Some(latest) = forks.last() else { return };
        let had_rivals = rivals(latest).next().is_some();
        let Some(sleep) = sleep else {
            // A thread that spins on a lock shows nothing but that it was on its way to the hook.
            let is_reported = self.reported.range((*process, 0)..=(*process, u32::MAX)).next().is_some();
            return findings
                .unchecked
                .within(&format_args!("process {process}"))
                .add(BlindSpot::ForkWait, u64::from(had_rivals && !is_reported));
        };
        let holder = named_holder(forks, sleep).or_else(|| likely_holder(latest, sleep));
        let is_of_interest = match holder {
            Some((fork, _)) => leads_to_hook(sleep, fork),
            None => had_rivals && !sleep.was_interrupted && leads_to_hook(sleep, latest),
        };
        if !is_of_interest || !self.reported.insert((*process, sleep.site.thread)) {
            return;
        }
        // Without a holder, the thread may as well have been waiting for work.
        let Some((fork, holder)) = holder else {
            return findings.unchecked.within(&format_args!("process {process}")).add(BlindSpot::ForkWait, 1);
        };
        let evidence = [(Role::Holder, &holder.site), (Role::Fork, &fork.site), (Role::Blocked, &sleep.site)];
        let evidence = evidence.map(|(role, site)| Evidence::new(role, site)).into();
        let fault = Fault::ForkLocked { holder: holder.site.thread };
        findings.add(&holder.owner, Occurrence { fault, origin: None, evidence });
    }
}

/// The parent's threads that call the hook, less the one that forked.
fn rivals(fork: &ForkPoint) -> impl Iterator<Item = &Registrar> {
    fork.registrars.iter().filter(|registrar| registrar.site.thread != fork.site.thread)
}

/// The thread that a glibc mutex names. The one that forked lives on in the child, and may yet unlock it for another.
fn named_holder<'a>(forks: &'a [ForkPoint], sleep: &Sleep) -> Option<(&'a ForkPoint, &'a Registrar)> {
    forks.iter().rev().find_map(|fork| {
        let holder = fork.registrars.iter().find(|registrar| Some(registrar.tid) == sleep.owner_word)?;
        (holder.site.thread != fork.site.thread || sleep.has_always_been_alone).then_some((fork, holder))
    })
}

/// For a lock that names none, the thread that was at the hook nearest to the fork. That the holder is the parent's is
/// certain only if the child has never had a second thread.
fn likely_holder<'a>(fork: &'a ForkPoint, sleep: &Sleep) -> Option<(&'a ForkPoint, &'a Registrar)> {
    let nearest = rivals(fork).min_by_key(|registrar| registrar.site.time.abs_diff(fork.site.time))?;
    (sleep.is_in_ownerless_lock && sleep.has_always_been_alone).then_some((fork, nearest))
}

/// What the child was already inside at the fork, such as `main` or an interpreter's loop, shows nothing.
fn leads_to_hook(sleep: &Sleep, fork: &ForkPoint) -> bool {
    sleep.registers_under_lock || sleep.registering.iter().any(|function| !fork.functions.contains(function))
}
