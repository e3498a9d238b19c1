//! A fault that has happened once, and the events that show it.

use std::sync::Arc;

use crate::detector::check::faults::Fault;
use crate::detector::check::role::Role;
use crate::detector::trace::{Address, Frame, Image, ListenerKey, Site};

/// One event that shows a fault.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub role: Role,
    pub site: Site,
    pub key: Option<Address>,
    /// The JIT code concerned.
    pub image: Option<Arc<Image>>,
}

impl Evidence {
    pub fn new(role: Role, site: &Site) -> Self {
        Self { role, site: site.clone(), key: None, image: None }
    }

    pub fn of_key(role: Role, site: &Site, key: ListenerKey) -> Self {
        Self { key: Some(key.key), ..Self::new(role, site) }
    }
}

/// A fault, once. The first of its events is the one at fault.
#[derive(Clone)]
pub struct Occurrence {
    pub fault: Fault,
    /// The code that registered the entry at fault. Faults from one place are one finding.
    pub origin: Option<Frame>,
    pub evidence: Vec<Evidence>,
}

impl Occurrence {
    /// The test at fault.
    pub fn test(&self) -> Option<&Arc<str>> {
        self.evidence.first()?.site.test.as_ref()
    }

    /// The `test-leak` of the entry that `registration` made, if a test made it.
    pub fn test_leak(registration: &Evidence, origin: Option<&Frame>) -> Option<Self> {
        let (test, name) = (registration.site.test.as_ref()?.to_string(), registration.image.as_ref()?.name());
        let fault = Fault::TestLeak { test, name, keyed: registration.key.is_some() };
        Some(Self { fault, origin: origin.cloned(), evidence: vec![registration.clone()] })
    }

    /// The `test-leak` that this fault proves.
    pub fn proved_leak(&self) -> Option<Self> {
        let (registration, later) = self.evidence.split_first().filter(|_| self.fault.has_lost_code())?;
        // A later test that unregisters it may be the one that has just freed its code.
        let is_tidied = |then: &Evidence| then.role == Role::Unregister && then.site.test.is_some();
        let outlived = later
            .iter()
            .filter(|then| then.role != Role::Freed)
            .all(|then| then.site.test != registration.site.test && !is_tidied(then));
        Self::test_leak(registration, self.origin.as_ref()).filter(|_| outlived)
    }
}
