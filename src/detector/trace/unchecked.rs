//! Counts what could be found neither faulty nor sound.

use serde::{Deserialize, Serialize};

use super::blind_spot::BlindSpot;

/// `count` things of one kind that were not checked, all for one reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Omission {
    /// The id of its [`BlindSpot`], which a later release may have added.
    #[serde(default)]
    pub id: String,
    pub what: String,
    pub count: u64,
    pub why: String,
}

/// Omissions, each once, in the order in which they were met.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Omission>")]
pub struct Unchecked(Vec<Omission>);

/// Files that were written before blind spots had ids name them only by their words.
impl From<Vec<Omission>> for Unchecked {
    fn from(mut omissions: Vec<Omission>) -> Self {
        for old in omissions.iter_mut().filter(|it| it.id.is_empty()) {
            let alike = BlindSpot::ALL.iter().copied().filter(|spot| spot.what() == old.what);
            // The two kinds that are no longer met were both about audits that were skipped.
            let spot = alike.min_by_key(|spot| spot.why() != old.why).unwrap_or(BlindSpot::LongList);
            old.id = spot.id().to_owned();
        }
        Self(omissions)
    }
}

impl Unchecked {
    pub fn add(&mut self, spot: BlindSpot, count: u64) {
        self.add_because(spot, count, spot.why());
    }

    pub fn add_because(&mut self, spot: BlindSpot, count: u64, why: &str) {
        if count > 0 {
            self.insert(Omission {
                id: spot.id().to_owned(),
                what: spot.what().to_owned(),
                count,
                why: why.to_owned(),
            });
        }
    }

    fn insert(&mut self, new: Omission) {
        match self.0.iter_mut().find(|known| known.what == new.what && known.why == new.why) {
            Some(known) => known.count = known.count.saturating_add(new.count),
            None => self.0.push(new),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for omission in other.iter() {
            self.insert(omission.clone());
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Omission) -> bool) {
        self.0.retain(keep);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Omission> {
        self.0.iter()
    }
}
