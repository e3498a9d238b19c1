//! Addresses that are not our own.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// An address in the watched program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    pub fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// So many bytes from here on, or as many as there can be.
    pub fn span(self, bytes: u64) -> Range<Self> {
        self..Self(self.0.saturating_add(bytes))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
