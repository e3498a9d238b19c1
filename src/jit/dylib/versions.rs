//! Replaces a function under its callers, and says when the old version can go.
//!
//! A call is pinned before it reads the stub. A replacement writes the stub before it asks to hear of the end of the
//! calls that are pinned. So a call either is waited for, or finds the new version.
//!
//! The loom models include this file by its path, so it imports nothing of the crate's but the graph.

use std::collections::VecDeque;

use super::graph::{Graph, Id};

/// The record of the calls that are under way.
pub trait Calls {
    type Ticket;

    /// A ticket for the calls that are pinned now.
    fn ticket(&self) -> Self::Ticket;

    fn have_returned(&self, ticket: &Self::Ticket) -> bool;
}

/// The versions that no stub leads to any more, and that a call may still be in. One that is a node has a hold.
pub struct Retired<C: Calls, V = Id> {
    calls: C,
    waiting: VecDeque<(C::Ticket, V)>,
}

impl<C: Calls, V> Retired<C, V> {
    pub fn new(calls: C) -> Self {
        Self { calls, waiting: VecDeque::new() }
    }

    /// Its stub must lead elsewhere by now.
    pub fn push(&mut self, version: V) {
        self.waiting.push_back((self.calls.ticket(), version));
    }

    /// The versions that no call can be in. They are now the caller's to free.
    pub fn take_expired(&mut self) -> Vec<V> {
        let expired = self.waiting.iter().take_while(|(ticket, _)| self.calls.have_returned(ticket)).count();
        self.waiting.drain(..expired).map(|(_, version)| version).collect()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &V> {
        self.waiting.iter().map(|(_, version)| version)
    }
}

impl<C: Calls> Retired<C> {
    /// Makes the node `stub` use `new` in place of `old`. `redirect` points the stub's code at the new version.
    pub fn replace<T>(&mut self, graph: &mut Graph<T>, stub: Id, [old, new]: [Id; 2], redirect: impl FnOnce()) {
        graph.add_use(stub, new);
        redirect();
        // A call through a bare pointer is not pinned, so a stub that such a call can reach keeps all its versions.
        if !graph.is_exposed(stub) {
            graph.hold(old);
            graph.remove_use(stub, old);
            self.push(old);
        }
    }
}
