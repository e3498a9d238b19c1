//! Which of a namespace's definitions each name stands for, by a static linker's rules.

use std::collections::HashMap;
use std::sync::Arc;

use super::graph::Id;
use crate::jit::link::Symbol;
use crate::jit::source::object::Strength;

#[derive(Clone)]
pub struct Definition {
    pub name: Arc<str>,
    pub strength: Strength,
    pub is_code: bool,
    pub is_hidden: bool,
}

/// A definition that has its address.
#[derive(Clone, Copy)]
pub struct Binding {
    pub owner: Id,
    pub symbol: Symbol,
    pub strength: Strength,
}

pub struct Candidate {
    pub unit: Id,
    pub strength: Strength,
    pub is_code: bool,
    is_hidden: bool,
    /// What the unit's code takes the name for, once it is linked. That may be another unit's definition.
    pub binding: Option<Binding>,
}

/// Why a definition cannot be added.
pub enum Conflict {
    /// This unit has a strong definition too.
    Duplicate(Id),
    /// It would win, and this unit has been linked to a weaker one.
    TooLate(Id),
}

/// Each name's candidates, in the order in which they were added.
#[derive(Default)]
pub struct Symbols(HashMap<Arc<str>, Vec<Candidate>>);

impl Symbols {
    fn candidates(&self, name: &str) -> &[Candidate] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn conflict(&self, new: &Definition) -> Option<Conflict> {
        self.candidates(&new.name).iter().find_map(|old| {
            if old.strength == Strength::Strong && new.strength == Strength::Strong {
                return Some(Conflict::Duplicate(old.unit));
            }
            old.binding.filter(|binding| binding.strength < new.strength).map(|_| Conflict::TooLate(old.unit))
        })
    }

    pub fn insert(&mut self, unit: Id, &Definition { ref name, strength, is_code, is_hidden }: &Definition) {
        let candidates = self.0.entry(Arc::clone(name)).or_insert_with(|| Vec::with_capacity(1));
        candidates.push(Candidate { unit, strength, is_code, is_hidden, binding: None });
    }

    pub fn bind(&mut self, unit: Id, name: &str, binding: Binding) {
        let candidates = self.0.get_mut(name).into_iter().flatten();
        candidates.filter(|it| it.unit == unit).for_each(|it| it.binding = Some(binding));
    }

    pub fn remove(&mut self, unit: Id, name: &str) {
        if let Some(candidates) = self.0.get_mut(name) {
            candidates.retain(|candidate| candidate.unit != unit);
            if candidates.is_empty() {
                self.0.remove(name);
            }
        }
    }

    /// The first of the strongest. One that is linked comes before its equals, so that all units agree even after the
    /// first has been removed. One that is linked to itself comes before those that give way to another.
    pub fn winner(&self, name: &str) -> Option<&Candidate> {
        let rank = |it: &&Candidate| (it.strength, it.binding.map(|binding| binding.owner == it.unit));
        self.candidates(name).iter().rev().max_by_key(rank)
    }

    /// As in ELF, one hidden definition hides the name.
    pub fn is_hidden(&self, name: &str) -> bool {
        self.candidates(name).iter().any(|candidate| candidate.is_hidden)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|name| &**name)
    }
}
