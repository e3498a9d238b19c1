//! The rules for unwind tables, for all the unwinders of a run.

mod unwinder;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::unwinder::FramesRules;
use super::counts::Counts;
use super::faults::{DescriptionFault, Fault};
use super::findings::{Evidence, Findings, Occurrence};
use super::gdb::Lists;
use super::role::Role;
use crate::detector::trace::{
    Address, BlindSpot, FramesEvent, FramesObservation, Notice, Observation, Site, UnwinderId,
};

#[derive(Default)]
pub struct Unwinders(BTreeMap<UnwinderId, FramesRules>);

impl Unwinders {
    /// A table is named after what debuggers are told of its code.
    pub fn take_names_from(&mut self, what: &Observation) {
        if let Observation::Hook { site, notice: Notice::Register { image: Some(image), .. }, .. } = what {
            for unwinder in self.0.values_mut().filter(|unwinder| unwinder.process == site.process) {
                unwinder.name_after(image);
            }
        }
    }

    pub fn observe(&mut self, event: FramesEvent, lists: &Lists, counts: &mut Counts, findings: &mut Findings) {
        let FramesEvent { unwinder: id, what } = event;
        match &what {
            &FramesObservation::Opened { process, ref owner, kind } => {
                self.0.insert(id, FramesRules::new(process, Arc::clone(owner), kind));
            }
            FramesObservation::Forked { process, parent, doubtful } => {
                let copy = self.0.get(parent).map(|parent| (id, parent.fork(*process, doubtful)));
                self.0.extend(copy);
            }
            FramesObservation::Registered { .. } => counts.unwind.registered += 1,
            FramesObservation::Withdrawn { .. } => counts.unwind.unregistered += 1,
            _ => {}
        }
        if let FramesObservation::ThrowFailed { site, jit_frames, dead_end } = &what {
            return self.judge_throw(id, site, (jit_frames, *dead_end), lists, findings);
        }
        let Some(unwinder) = self.0.get_mut(&id) else { return };
        let process = unwinder.process;
        unwinder.observe(&what, &|code| lists.covering(process, code), findings);
        if matches!(what, FramesObservation::Closed { .. }) {
            self.0.remove(&id);
        }
    }

    fn of(&self, process: u32) -> impl Iterator<Item = &FramesRules> {
        self.0.values().filter(move |unwinder| unwinder.process == process)
    }

    /// Whether some unwinder has rules for the code at `at`.
    pub fn cover(&self, process: u32, at: Address) -> bool {
        self.of(process).any(|unwinder| unwinder.covers(at))
    }

    /// Whether one has had, at any time since a thread was at `site`.
    pub fn have_covered_since(&self, at: Address, site: &Site) -> bool {
        self.of(site.process).any(|unwinder| unwinder.has_covered_since(at, site.time))
    }

    /// A throw that has passed all its JIT frames has merely found no handler.
    fn judge_throw(
        &self,
        id: UnwinderId,
        site: &Site,
        (jit_frames, dead_end): (&[Address], Option<Address>),
        lists: &Lists,
        findings: &mut Findings,
    ) {
        let Some(unwinder) = self.0.get(&id) else { return };
        let uncovered = jit_frames.iter().find(|&&at| !unwinder.covers(at));
        let Some(&at) = uncovered.or(dead_end.and(jit_frames.last())) else { return };
        let caller = dead_end.filter(|_| uncovered.is_none());
        // A fibre's stack may well end in a return address of 0.
        if caller.map_or(unwinder.may_cover_more(), |caller| caller == Address::NULL) {
            return findings.unchecked.within(&format_args!("process {}", site.process)).add(BlindSpot::FailedThrow, 1);
        }
        let image = lists.covering(unwinder.process, &[at.span(1)]).map(|entry| Arc::clone(&entry.image));
        let name = image.as_ref().map(|image| image.name());
        let holder = self.of(unwinder.process).find(|other| other.covers(at));
        let fault = match caller {
            Some(caller) => DescriptionFault::ThrowAstray { at, name, caller },
            None => {
                let (unwinder, holder) = (unwinder.owner.name(), holder.map(|holder| holder.owner.name()));
                DescriptionFault::FailedThrow { at, name, unwinder, holder }
            }
        };
        let throw = Evidence { image, ..Evidence::new(Role::Throw, site) };
        let evidence = [throw].into_iter().chain(holder.and_then(|holder| holder.registration_of(at))).collect();
        findings.add(&unwinder.owner, Occurrence { fault: Fault::Description(fault), origin: None, evidence });
    }

    pub fn close(self, findings: &mut Findings) {
        for mut unwinder in self.0.into_values() {
            unwinder.observe(&FramesObservation::Closed { by_signal: false, crash: None }, &|_| None, findings);
        }
    }
}
