//! All the lists of one address space.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use super::list::WatchedList;
use super::structures::JitDescriptor;
use crate::detector::trace::{Address, ListId, Moment};
use crate::detector::watch::{Context, Freed, Session, Stopped};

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
                slot.insert(WatchedList::new(ListId(context.session.new_id()), process, owner))
            }
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = Address> {
        self.0.keys().copied()
    }

    /// The copies in the child that thread number `forker` has just made.
    pub fn fork(&self, forker: Option<u32>, Context { space, session, .. }: &mut Context<'_, '_>) -> Self {
        let copy = |(&at, list): (&Address, &WatchedList)| {
            let now = JitDescriptor::read(&*space.target, at)?;
            let mut copy = list.fork(space.process.as_raw().cast_unsigned(), now, session);
            // Other threads have run on since the memory was copied, and we have followed them in the ledger.
            if list.users.iter().any(|&user| Some(user) != forker) {
                copy.audit(&*space.target, now.first, Moment::Birth, session);
            }
            Some((at, copy))
        };
        Self(self.0.iter().filter_map(copy).collect())
    }

    pub fn freed(&mut self, freed: &Freed, stop: &mut Stopped<'_>, context: &mut Context<'_, '_>) {
        self.0.iter_mut().for_each(|(&descriptor, list)| list.freed(descriptor, freed, stop, context));
    }

    pub fn audit(&mut self, moment: &Moment, is_due: fn(&mut WatchedList) -> bool, context: &mut Context<'_, '_>) {
        for (&at, list) in &mut self.0 {
            let Some(now) = JitDescriptor::read(&*context.space.target, at) else { continue };
            // A forked child that never touched the list has nothing to answer for.
            if (list.used || now.first != list.last.first) && is_due(list) {
                list.audit(&*context.space.target, now.first, moment.clone(), context.session);
            }
        }
    }

    /// Closes the lists whose descriptors are in `span`.
    pub fn close_in(&mut self, span: &Range<Address>, context: &mut Context<'_, '_>) {
        for (_, list) in self.0.extract_if(span.clone(), |_, _| true) {
            list.parts.forget_all(context.space);
            list.close(context.session);
        }
    }

    pub fn close(self, session: &mut Session<'_>) {
        self.0.into_values().for_each(|list| list.close(session));
    }
}
