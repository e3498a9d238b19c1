//! What a module that has been split has in memory, besides its own object.

use std::collections::HashMap;
use std::sync::Arc;

use super::graph::Id;
use super::lookahead::Lookahead;
use super::swaps::{Swaps, Version};
use super::versions::{Calls, Retired};
use crate::jit::compile::split::Split;
use crate::jit::compile::whole::{Callee, Order};
use crate::jit::hot::{ENTRY, Heat};
use crate::jit::link::Loaded;
use crate::jit::link::stub::Stub;

/// Where a part's first version is.
#[derive(Clone, Default)]
pub struct Entry {
    pub address: u64,
    /// The units that were found for it only at its first call. Their constructors must run before it does.
    pub late: Vec<Id>,
    /// Whether any were found in other namespaces.
    pub has_late_imports: bool,
}

/// One version of a part.
pub struct PartCode {
    pub object: Arc<[u8]>,
    pub loaded: Loaded,
}

pub struct LinkedPart {
    /// It is pointed only under the namespace's lock.
    pub stub: Arc<Stub>,
    /// It is `None` until the first version is linked, and again once that has been retired.
    pub entry: Option<Entry>,
    pub heat: Option<Arc<Heat>>,
}

pub struct LazyCode {
    /// The addresses that were settled for its functions when it was linked.
    pub scope: HashMap<String, u64>,
    /// Those that were found at a first call. An optimised version must agree with them.
    pub late: HashMap<String, u64>,
    pub parts: Vec<LinkedPart>,
    pub swaps: Swaps<PartCode>,
    pub lookahead: Option<Arc<Lookahead>>,
}

impl LazyCode {
    /// Asks for a version of one of the parts of `split`, which is this code's.
    pub fn order(&self, split: &Split, part: usize, site: usize) -> Order {
        let callee = |(index, LinkedPart { stub, entry, heat }): (usize, &LinkedPart)| {
            if self.swaps.is_redefined(index) {
                Callee::Redefined
            } else if self.scope.get(&split.parts[index].name) != Some(&stub.address()) {
                Callee::Lost
            } else if heat.as_deref().map_or(entry.is_some(), Heat::has_been_called) {
                Callee::HasRun
            } else {
                Callee::Idle
            }
        };
        let is_missing = |name: &&String| !self.scope.contains_key(*name) && !self.late.contains_key(*name);
        let missing = split.needs.iter().map(|(name, _)| name).filter(is_missing).cloned().collect();
        Order { part, site, callees: self.parts.iter().enumerate().map(callee).collect(), missing }
    }

    /// Has later calls skip the resolver, unless the stub or the first version has changed since `address` was found.
    pub fn settle(&self, part: usize, address: u64) {
        let LinkedPart { stub, entry, .. } = &self.parts[part];
        if stub.is_unsettled() && entry.as_ref().is_some_and(|entry| entry.address == address) {
            stub.point_at(address);
        }
    }

    /// Leads a site's visits to `address` in `version`, unless that is out of date. See [`Swaps::swap`] for `retired`.
    pub fn install<C: Calls>(
        &mut self,
        version: Version<PartCode>,
        site: usize,
        address: u64,
        retired: Option<&mut Retired<C, PartCode>>,
    ) {
        let LinkedPart { stub, entry, heat: Some(heat) } = &mut self.parts[version.part] else { return };
        if site != ENTRY {
            if self.swaps.add(version) {
                heat.settle(site, Some(address));
            }
            return;
        }
        let is_retiring = retired.is_some();
        if self.swaps.swap(version, retired, || stub.point_at(address)) {
            heat.settle(ENTRY, None);
            entry.take_if(|_| is_retiring);
        }
    }

    /// Gives a part's stub up to the user. The parts that have copies of it go back to their baselines.
    pub fn give_up(&mut self, part: usize) {
        for caller in self.swaps.redefine(part) {
            let LinkedPart { stub, entry, heat } = &self.parts[caller];
            if let Some(heat) = heat {
                heat.unsettle();
            }
            match entry {
                _ if self.swaps.is_redefined(caller) => {}
                Some(baseline) => stub.point_at(baseline.address),
                None => stub.unsettle(),
            }
        }
    }
}
