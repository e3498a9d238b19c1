//! Turns the events of a version 1 trace into today's.

use std::collections::HashSet;

use super::{Audit, Ending, Event, ListEvent, ListId, Moment, Observation};

/// Version 1 has no `Ended`. It shows in the audit at a process's end, or in an `Unloading` that `Closed` follows.
#[derive(Default)]
pub(super) struct Upgrade {
    unloading: HashSet<ListId>,
}

impl Upgrade {
    pub fn events(&mut self, ListEvent { list, what }: ListEvent) -> impl Iterator<Item = Event> + use<> {
        let was_unloading = self.unloading.remove(&list);
        let observations = match what {
            Observation::Audit(audit @ Audit { moment: Moment::End { running, interrupted }, .. }) => {
                let halfway = Vec::from_iter((running || interrupted > 0).then_some(Ending::ANY_THREAD));
                let ending = Ending { halfway, ..Ending::default() };
                vec![Observation::Audit(Audit { moment: Moment::Last, ..audit }), Observation::Ended(ending)]
            }
            Observation::Audit(Audit { moment: Moment::Unloading, .. }) => {
                self.unloading.insert(list);
                vec![what]
            }
            // It also records the audit of a fork's child that is in step.
            Observation::Audit(audit) if matches!(audit.moment, Moment::Birth) && audit.is_clean() => Vec::new(),
            Observation::Closed if was_unloading => vec![Observation::Ended(Ending::default()), what],
            _ => vec![what],
        };
        observations.into_iter().map(move |what| Event::List(ListEvent { list, what }))
    }
}
