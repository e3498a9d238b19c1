//! What uses what in a namespace, and so what can be freed.
//!
//! Counting references would never free a cycle, and tracing from all roots would take time by the size of the
//! namespace. So nodes count their users, and a release looks only at what the released node leads to.
//!
//! The loom models include this file by its path, so it imports nothing of the crate's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

/// Ids rise in the order of insertion, and none is used twice.
pub type Id = u64;

struct Node<T> {
    value: T,
    /// References from outside the graph.
    holds: usize,
    uses: BTreeSet<Id>,
    users: usize,
    is_exposed: bool,
}

pub struct Graph<T> {
    /// A tree makes room for eleven values at once, and most graphs have one.
    nodes: BTreeMap<Id, Box<Node<T>>>,
    next: Id,
    newly_exposed: Vec<Id>,
}

impl<T> Default for Graph<T> {
    fn default() -> Self {
        Self { nodes: BTreeMap::new(), next: 0, newly_exposed: Vec::new() }
    }
}

impl<T> Graph<T> {
    fn node(&mut self, id: Id) -> &mut Node<T> {
        self.nodes.get_mut(&id).expect("a node stays for as long as it is held or used")
    }

    /// The new node has one hold.
    pub fn insert(&mut self, value: T) -> Id {
        self.next += 1;
        let node = Node { value, holds: 1, uses: BTreeSet::new(), users: 0, is_exposed: false };
        self.nodes.insert(self.next, Box::new(node));
        self.next
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.nodes.get_mut(&id).map(|node| &mut node.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.nodes.iter().map(|(&id, node)| (id, &node.value))
    }

    pub fn hold(&mut self, id: Id) {
        self.node(id).holds += 1;
    }

    /// It frees nothing. Ask for the [`garbage`](Self::garbage) afterwards.
    pub fn release(&mut self, id: Id) {
        self.node(id).holds -= 1;
    }

    pub fn add_use(&mut self, user: Id, used: Id) {
        if user != used && self.node(user).uses.insert(used) {
            self.node(used).users += 1;
            if self.is_exposed(user) {
                self.expose(used);
            }
        }
    }

    pub fn remove_use(&mut self, user: Id, used: Id) {
        if self.node(user).uses.remove(&used) {
            self.node(used).users -= 1;
        }
    }

    /// Notes that calls which we cannot see may reach a node, and so all that it uses, now and later.
    pub fn expose(&mut self, id: Id) {
        for id in self.walk([id], |_, node| !node.is_exposed) {
            self.node(id).is_exposed = true;
            self.newly_exposed.push(id);
        }
    }

    pub fn is_exposed(&self, id: Id) -> bool {
        self.nodes[&id].is_exposed
    }

    pub fn take_newly_exposed(&mut self) -> Vec<Id> {
        std::mem::take(&mut self.newly_exposed)
    }

    fn walk(&self, from: impl IntoIterator<Item = Id>, enters: impl Fn(Id, &Node<T>) -> bool) -> BTreeSet<Id> {
        let (mut found, mut waiting) = (BTreeSet::new(), Vec::from_iter(from));
        while let Some(id) = waiting.pop() {
            if let Some(node) = self.nodes.get(&id).filter(|node| enters(id, node) && found.insert(id)) {
                waiting.extend(&node.uses);
            }
        }
        found
    }

    /// The nodes that `from` leads to, itself included, by way of those that `enters` accepts.
    pub fn reachable(&self, from: impl IntoIterator<Item = Id>, enters: impl Fn(&T) -> bool) -> BTreeSet<Id> {
        self.walk(from, |_, node| enters(&node.value))
    }

    /// The nodes that no held node leads to any more, given those that have lost a hold or a user.
    pub fn garbage(&self, suspects: impl IntoIterator<Item = Id>) -> BTreeSet<Id> {
        let unheld = self.walk(suspects, |_, node| node.holds == 0);
        let mut users_inside = BTreeMap::<Id, usize>::new();
        unheld.iter().flat_map(|id| &self.nodes[id].uses).for_each(|&used| *users_inside.entry(used).or_default() += 1);
        let has_user_outside = |id: &Id| self.nodes[id].users > users_inside.get(id).copied().unwrap_or(0);
        &unheld - &self.walk(unheld.iter().copied().filter(has_user_outside), |id, _| unheld.contains(&id))
    }

    /// Takes out nodes that no other node uses.
    pub fn remove(&mut self, garbage: &BTreeSet<Id>) -> Vec<T> {
        let removed: Vec<_> = garbage.iter().filter_map(|id| self.nodes.remove(id)).collect();
        let outside = removed.iter().flat_map(|node| node.uses.difference(garbage));
        outside.for_each(|&used| self.node(used).users -= 1);
        removed.into_iter().map(|node| node.value).collect()
    }
}

impl<T> Index<Id> for Graph<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.nodes[&id].value
    }
}

impl<T> IndexMut<Id> for Graph<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.node(id).value
    }
}
