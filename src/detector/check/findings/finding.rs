//! What all the occurrences of a fault in one place add up to.

use std::collections::HashSet;
use std::sync::Arc;

use super::evidence::Evidence;
use crate::detector::check::faults::Fault;
use crate::detector::check::rule::{Cause, Rule, Severity};
use crate::detector::trace::{Frame, Module, Site};

/// A finding lists this many of its processes.
pub const LISTED_PROCESSES: usize = 20;

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub cause: Option<Cause>,
    pub count: u64,
    /// These two describe the first occurrence.
    pub fault: Fault,
    pub evidence: Vec<Evidence>,
    /// The code that registered the entry at fault.
    pub origin: Option<Frame>,
    /// The index of the finding that this one follows from.
    pub follows: Option<usize>,
    pub processes: Processes,
    /// One for each test and stack at fault. There are none if suppressing its root cause hides it.
    pub culprits: Vec<Culprit>,
}

/// What a suppression is matched against.
#[derive(Clone, Debug)]
pub struct Culprit {
    /// The event at fault, if the fault has any.
    pub event: Option<Evidence>,
    /// The JIT function that tells it from others with that event.
    pub subject: Option<String>,
    /// The file that defines the descriptor, or that is the unwinder.
    pub owner: Arc<Module>,
}

/// The processes that a fault has happened in.
#[derive(Clone, Debug, Default)]
pub struct Processes {
    /// An event in each of the first few.
    pub listed: Vec<Site>,
    ids: HashSet<u32>,
}

impl Processes {
    pub fn count(&self) -> usize {
        self.ids.len()
    }

    pub fn add(&mut self, site: &Site) {
        if self.ids.insert(site.process) && self.listed.len() < LISTED_PROCESSES {
            self.listed.push(site.clone());
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.listed.iter().for_each(|site| self.add(site));
        self.ids.extend(other.ids);
    }
}
