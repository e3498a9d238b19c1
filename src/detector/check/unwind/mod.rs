//! The rules for unwind tables, for all the unwinders of a run.

mod unwinder;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::unwinder::FramesRules;
use super::counts::Counts;
use super::findings::Findings;
use super::gdb::Lists;
use crate::detector::trace::{FramesEvent, FramesObservation, Notice, Observation, UnwinderId};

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
        let Some(unwinder) = self.0.get_mut(&id) else { return };
        let process = unwinder.process;
        unwinder.observe(&what, &|code| lists.covering(process, code), findings);
        if matches!(what, FramesObservation::Closed { .. }) {
            self.0.remove(&id);
        }
    }

    pub fn close(self, findings: &mut Findings) {
        for mut unwinder in self.0.into_values() {
            unwinder.observe(&FramesObservation::Closed { by_signal: false, crash: None }, &|_| None, findings);
        }
    }
}
