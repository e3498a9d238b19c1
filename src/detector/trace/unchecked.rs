//! What could be neither found faulty nor found sound.

use serde::{Deserialize, Serialize};

/// `count` things of one kind that were not checked, all for one reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlindSpot {
    pub what: String,
    pub count: u64,
    pub why: String,
}

/// Blind spots, each once, in the order in which they were met.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unchecked(Vec<BlindSpot>);

impl Unchecked {
    pub fn add(&mut self, what: &str, count: u64, why: &str) {
        match self.0.iter_mut().find(|known| known.what == what && known.why == why) {
            Some(known) => known.count = known.count.saturating_add(count),
            None if count > 0 => self.0.push(BlindSpot { what: what.to_owned(), count, why: why.to_owned() }),
            None => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|spot| self.add(&spot.what, spot.count, &spot.why));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &BlindSpot> {
        self.0.iter()
    }
}
