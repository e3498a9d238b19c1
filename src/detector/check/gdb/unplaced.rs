//! Counts the images that have a section allocated at address 0, which costs gdb time by the square of their number.

use crate::detector::check::findings::Occurrence;

/// A linker leaves a section at 0 when it discards it. A few such images among many others cost nothing.
const MANY: u64 = 100;

#[derive(Default)]
pub(super) struct UnplacedSections {
    pub images: u64,
    first: Option<Occurrence>,
    count: u64,
}

impl UnplacedSections {
    pub fn add(&mut self, occurrence: Occurrence) {
        self.first.get_or_insert(occurrence);
        self.count += 1;
    }

    /// The fault and its count, if it is the JIT's habit.
    pub fn verdict(self) -> Option<(Occurrence, u64)> {
        Some((self.first.filter(|_| self.count >= MANY || 2 * self.count > self.images)?, self.count))
    }
}
