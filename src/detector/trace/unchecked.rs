//! Counts what could be found neither faulty nor sound.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::blind_spot::BlindSpot;

/// An omission names this many of its files and processes.
const NAMED_SUBJECTS: usize = 20;

/// What files without ids call the kinds that have other words now.
const FORMER_WORDS: [(&str, BlindSpot); 7] = [
    ("kinds of record", BlindSpot::NewerRecords),
    ("files and processes", BlindSpot::Unreadable),
    ("stripped files", BlindSpot::Stripped),
    ("the rest of what some processes did", BlindSpot::Outlived),
    ("the rest of what some debugged processes did", BlindSpot::Traced),
    ("privileged programs", BlindSpot::Privileged),
    ("the later frees or libraries of some processes", BlindSpot::FiltersLost),
];

/// `count` things of one kind that were not checked, all for one reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Omission {
    /// The id of its [`BlindSpot`], which a later release may have added.
    #[serde(default)]
    pub id: String,
    pub what: String,
    pub count: u64,
    pub why: String,
    /// The first few files or processes concerned.
    #[serde(default)]
    pub subjects: BTreeSet<String>,
}

/// Omissions, each once, in the order in which they were met.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Omission>")]
pub struct Unchecked(Vec<Omission>);

/// Files that were written before blind spots had ids name them only by their words.
impl From<Vec<Omission>> for Unchecked {
    fn from(mut omissions: Vec<Omission>) -> Self {
        for old in omissions.iter_mut().filter(|it| it.id.is_empty()) {
            let former = FORMER_WORDS.iter().find(|(words, _)| *words == old.what).map(|&(_, spot)| spot);
            let spot = match former {
                Some(BlindSpot::Outlived) if old.why.contains("breakpoints") => Some(BlindSpot::BreakpointsLost),
                _ => former.or_else(|| BlindSpot::ALL.iter().copied().find(|spot| spot.what() == old.what)),
            };
            // The two kinds that are no longer met were both about audits that were skipped.
            let spot = spot.unwrap_or(BlindSpot::LongList);
            old.id = spot.id().to_owned();
        }
        Self(omissions)
    }
}

/// Adds omissions that concern one file or process.
pub struct UncheckedIn<'a> {
    all: &'a mut Unchecked,
    subject: &'a dyn Display,
}

impl UncheckedIn<'_> {
    pub fn add(&mut self, spot: BlindSpot, count: u64) {
        self.add_because(spot, count, spot.why());
    }

    pub fn add_because(&mut self, spot: BlindSpot, count: u64, why: &str) {
        if count > 0 {
            self.all.insert(Omission {
                id: spot.id().to_owned(),
                what: spot.what().to_owned(),
                count,
                why: why.to_owned(),
                subjects: [self.subject.to_string()].into(),
            });
        }
    }
}

impl Unchecked {
    /// `subject` names a file or a process. It is formatted only if something is added.
    pub fn within<'a>(&'a mut self, subject: &'a dyn Display) -> UncheckedIn<'a> {
        UncheckedIn { all: self, subject }
    }

    fn insert(&mut self, new: Omission) {
        let Some(known) = self.0.iter_mut().find(|known| known.what == new.what && known.why == new.why) else {
            return self.0.push(new);
        };
        known.count = known.count.saturating_add(new.count);
        let room = NAMED_SUBJECTS.saturating_sub(known.subjects.len());
        known.subjects.extend(new.subjects.into_iter().take(room));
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
