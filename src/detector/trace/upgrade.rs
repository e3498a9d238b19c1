//! Turns the events of an older trace into today's.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Audit, Ending, Event, ListEvent, Moment, Observation};

pub(super) struct Upgrade {
    version: u64,
    /// The lists whose latest event is an audit before an unloading.
    unloading: HashSet<u64>,
    /// The file of each list's descriptor.
    owners: HashMap<u64, Value>,
}

impl Upgrade {
    pub fn from(version: u64) -> Self {
        Self { version, unloading: HashSet::new(), owners: HashMap::new() }
    }

    /// The events that a record stands for, or `None` if it is no event.
    pub fn events(&mut self, mut record: Value) -> Option<Vec<Event>> {
        let Some(list) = record["event"]["list"].as_u64() else { return Some(vec![Event::deserialize(record).ok()?]) };
        let what = &record["event"]["what"];
        self.follow_owner(list, what);
        if let Some(verdict) = what.get("fork_locked") {
            return Some(vec![Event::deserialize(fork_wait(verdict, self.owners.get(&list)?)).ok()?]);
        }

        // Version 1 has no `Ended`. It shows in the audit at a process's end, or in a `Closed` after an `Unloading`.
        let mut ending = None;
        if let Some(end) = what["audit"]["moment"].get("end") {
            let may_be_halfway = end["running"] == true || end["interrupted"] != 0;
            let halfway = Vec::from_iter(may_be_halfway.then_some(Ending::ANY_THREAD));
            ending = Some(Observation::Ended(Ending { halfway, ..Ending::default() }));
            record["event"]["what"]["audit"]["moment"] = json!("last");
        }
        let Event::List(ListEvent { list: id, what }) = Event::deserialize(record).ok()? else { return None };
        let was_unloading = self.unloading.remove(&list);
        let observations = match what {
            _ if self.version > 1 => vec![what],
            Observation::Audit(Audit { moment: Moment::Unloading, .. }) => {
                self.unloading.insert(list);
                vec![what]
            }
            // It also records the audit of a fork's child that is in step.
            Observation::Audit(audit) if matches!(audit.moment, Moment::Birth) && audit.is_clean() => Vec::new(),
            Observation::Closed if was_unloading => vec![Observation::Ended(Ending::default()), what],
            _ => [what].into_iter().chain(ending).collect(),
        };
        Some(observations.into_iter().map(|what| Event::List(ListEvent { list: id, what })).collect())
    }

    fn follow_owner(&mut self, list: u64, what: &Value) {
        let inherited = what["forked"]["parent"].as_u64().and_then(|parent| self.owners.get(&parent));
        if let Some(owner) = what["opened"].get("owner").or(inherited).cloned() {
            self.owners.insert(list, owner);
        } else if what == "closed" {
            self.owners.remove(&list);
        }
    }
}

/// Version 2 records the verdict on a fork's lock, and not the facts. These are the fewest facts that lead to it.
fn fork_wait(verdict: &Value, owner: &Value) -> Value {
    json!({ "fork_wait": {
        "process": verdict["blocked"]["process"],
        "forks": [{
            "site": verdict["fork"],
            "functions": [],
            "registrars": [{ "tid": 1, "site": verdict["holder"], "owner": owner }],
        }],
        "sleep": {
            "site": verdict["blocked"],
            "owner_word": 1,
            "is_in_ownerless_lock": false,
            "has_always_been_alone": true,
            "registering": [],
            "registers_under_lock": true,
            "was_interrupted": false,
        },
    }})
}
