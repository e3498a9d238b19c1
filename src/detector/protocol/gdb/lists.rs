//! All the lists of one address space.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use super::list::WatchedList;
use super::structures::JitDescriptor;
use crate::detector::protocol::credit::AuditReason;
use crate::detector::trace::{Address, ListId, Moment};
use crate::detector::watch::{Closing, Context, Fork, Freed, LastLook, Session, Space, Stopped};

/// They are known by the addresses of their descriptors.
#[derive(Default)]
pub struct WatchedLists(BTreeMap<Address, WatchedList>);

impl WatchedLists {
    pub fn get(&self, descriptor: Address) -> Option<&WatchedList> {
        self.0.get(&descriptor)
    }

    pub fn get_mut(&mut self, descriptor: Address) -> Option<&mut WatchedList> {
        self.0.get_mut(&descriptor)
    }

    /// The list behind a descriptor, which is new if it has not been asked for before.
    pub fn open(&mut self, descriptor: Address, context: &mut Context<'_, '_>) -> Option<&mut WatchedList> {
        Some(match self.0.entry(descriptor) {
            Entry::Occupied(list) => list.into_mut(),
            Entry::Vacant(slot) => {
                let owner = Arc::clone(&context.space.module_at(descriptor)?.binary.module);
                let process = context.space.process.as_raw().cast_unsigned();
                slot.insert(WatchedList::new(ListId(context.session.new_id()), descriptor, process, owner))
            }
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &WatchedList> {
        self.0.values()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut WatchedList> {
        self.0.values_mut()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = Address> {
        self.0.keys().copied()
    }

    /// The copies in a child. Those of `descriptors` that the parent has not used may be in their first change.
    pub fn fork(&mut self, descriptors: Vec<Address>, fork: &Fork<'_>, child: &mut Context<'_, '_>) -> Self {
        let mut unused = Self::default();
        descriptors.into_iter().filter(|at| !self.0.contains_key(at)).for_each(|at| _ = unused.open(at, child));
        Self(self.0.iter_mut().chain(&mut unused.0).filter_map(|(&at, it)| Some((at, it.fork(fork, child)?))).collect())
    }

    pub fn freed(&mut self, freed: &Freed, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        self.0.iter_mut().for_each(|(&descriptor, list)| list.freed(descriptor, freed, stop, context));
    }

    /// Audits the lists that may be about to go with their library, in which no thread can then be running.
    pub fn before_unloading(&mut self, Context { space, session, .. }: &mut Context<'_, '_>) {
        for (&at, list) in &mut self.0 {
            let may_go = space.module_at(at).is_some_and(|module| !module.is_executable);
            let is_due = may_go && list.audit_is_due(AuditReason::LastChance, false);
            list.ending = None;
            if is_due && list.audit(&*space.target, Moment::Unloading, session).is_some() {
                list.end(JitDescriptor::read(&*space.target, at), Vec::new(), false, session);
            }
        }
    }

    /// Closes the lists whose descriptors are in `span`.
    pub fn unloaded(&mut self, span: &Range<Address>, context: &mut Context<'_, '_>) {
        for (_, mut list) in self.0.extract_if(span.clone(), |_, _| true) {
            list.examine_all(context);
            list.parts.forget_all(context.space);
            list.close(Closing::Ended, context.session);
        }
    }

    /// Audits every list. `halfway` is asked only if one of them is out of step.
    pub fn last_look(
        &mut self,
        look: &LastLook<'_>,
        halfway: impl Fn(&mut Space) -> Vec<u32>,
        context: &mut Context<'_, '_>,
    ) {
        self.0.values_mut().for_each(|list| list.examine_all(context));
        let (Context { space, session, .. }, mut threads) = (context, None);
        for (&at, list) in &mut self.0 {
            let now = JitDescriptor::read(&*space.target, at);
            let has_moved = now.is_some_and(|now| now != list.last);
            // Most forked children only `exec`, and must not each pay for a long list that they have not used.
            let is_due = list.used || list.was_surveyed || has_moved || list.is_short();
            let moment = if look.is_detaching { Moment::Detaching } else { Moment::Last };
            list.ending = None;
            let Some(is_clean) = is_due.then(|| list.audit(&*space.target, moment, session)).flatten() else {
                continue;
            };
            let is_in_step = is_clean && list.untold(now).is_none();
            let halfway = if is_in_step && !look.is_detaching {
                Vec::new()
            } else {
                threads.get_or_insert_with(|| halfway(space)).clone()
            };
            list.end(now, halfway, look.by_signal, session);
        }
    }

    /// The lists live on after whatever look there has been.
    pub fn go_on(&mut self) {
        self.0.values_mut().for_each(|list| list.ending = None);
    }

    pub fn close(self, closing: Closing, session: &mut Session<'_>) {
        self.0.into_values().for_each(|list| list.close(closing, session));
    }
}
