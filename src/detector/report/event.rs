//! One event of a finding, with its stack named. Its serialised form is in JSON reports.

use serde::{Deserialize, Serialize};

use crate::detector::check::{Evidence, Role};
use crate::detector::trace::{Location, Names};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedEvent {
    pub role: Role,
    pub process: u32,
    #[serde(default)]
    pub command: Vec<String>,
    pub thread: u32,
    pub time_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// In hexadecimal, since JSON's numbers do not hold 64 bits everywhere.
    pub key: Option<String>,
    pub functions: Vec<String>,
    /// What to call the JIT code concerned.
    pub code: Option<String>,
    pub stack: Vec<Location>,
}

impl NamedEvent {
    /// Whether its stack begins in LLVM's listener, which a stripped LLVM has no name for.
    pub(super) fn is_in_listener(&self) -> bool {
        self.role == Role::Destroyed || (self.key.is_some() && self.role != Role::Freed)
    }

    pub(super) fn new(evidence: &Evidence, names: &mut dyn Names) -> Self {
        Self {
            role: evidence.role,
            process: evidence.site.process,
            command: evidence.site.command.to_vec(),
            thread: evidence.site.thread,
            time_ns: evidence.site.time,
            test: evidence.site.test.as_deref().map(str::to_owned),
            key: evidence.key.map(|key| key.to_string()),
            functions: evidence.image.as_ref().map(|image| image.functions.clone()).unwrap_or_default(),
            code: evidence.image.as_ref().map(|image| image.name()),
            stack: names.stack(&evidence.site.stack),
        }
    }
}
