//! The code that a module's parts have had, and when an optimised version may take a part's place.
//!
//! An optimised version is compiled with no lock held, and holds copies of its callees. So it is refused if the user has
//! redefined any of them meanwhile, and is taken back if that happens later.
//!
//! The loom models include this file by its path, so it imports nothing of the crate's but the retired versions.

use std::collections::BTreeSet;

use super::versions::{Calls, Retired};

pub struct Version<V> {
    pub part: usize,
    /// The parts that it may hold copies of.
    pub inlined: Vec<usize>,
    pub code: V,
}

pub struct Swaps<V> {
    /// Each part's first version, and the continuations that only that leads to.
    first: Vec<Version<V>>,
    optimised: Vec<Version<V>>,
    redefined: BTreeSet<usize>,
}

impl<V> Default for Swaps<V> {
    fn default() -> Self {
        Self { first: Vec::new(), optimised: Vec::new(), redefined: BTreeSet::new() }
    }
}

impl<V> Swaps<V> {
    pub fn code(&self) -> impl Iterator<Item = &V> {
        self.first.iter().chain(&self.optimised).map(|version| &version.code)
    }

    pub fn is_redefined(&self, part: usize) -> bool {
        self.redefined.contains(&part)
    }

    fn is_stale(&self, version: &Version<V>) -> bool {
        version.inlined.iter().any(|&callee| self.is_redefined(callee))
    }

    /// Keeps a first version or a continuation, and says whether calls may be led there.
    pub fn add(&mut self, version: Version<V>) -> bool {
        let is_current = !self.is_stale(&version);
        self.first.extend(is_current.then_some(version));
        is_current
    }

    /// Has `redirect` lead a part's calls to `version`, and says whether it has.
    ///
    /// With `retired`, which is for a part that only pinned calls can reach, the code that they used goes there.
    pub fn swap<C: Calls>(
        &mut self,
        version: Version<V>,
        retired: Option<&mut Retired<C, V>>,
        redirect: impl FnOnce(),
    ) -> bool {
        if self.is_redefined(version.part) || self.is_stale(&version) {
            return false;
        }
        redirect();
        if let Some(retired) = retired {
            self.first.extract_if(.., |old| old.part == version.part).for_each(|old| retired.push(old.code));
        }
        self.optimised.push(version);
        true
    }

    /// Notes that the user has taken a part's stub over. It gives the parts that must leave their optimised code.
    pub fn redefine(&mut self, part: usize) -> BTreeSet<usize> {
        self.redefined.insert(part);
        let stale = self.first.iter().chain(&self.optimised).filter(|version| version.inlined.contains(&part));
        stale.map(|version| version.part).collect()
    }
}
