//! What some entries have besides their images. It is kept apart, so that a plain entry pays nothing for it.

use std::collections::BTreeMap;

use super::key::Key;
use crate::code_index::Indexed;
use crate::unwinder::Tables;

/// Whose code an entry describes.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub module: &'a str,
    /// The JIT layer's stubs are left out of `Registry::len`, so that it counts what users have loaded.
    pub is_counted: bool,
}

pub(super) struct Extra {
    /// The owner's name waits here until the entry is indexed.
    pub module: Option<Box<str>>,
    pub indexed: Option<Indexed>,
    pub is_counted: bool,
    /// They are withdrawn along with the entry.
    pub tables: Option<Box<Tables>>,
}

impl Extra {
    pub fn new(owner: Option<Owner<'_>>) -> Self {
        let (module, is_counted) = (owner.map(|it| it.module.into()), owner.is_none_or(|it| it.is_counted));
        Self { module, indexed: None, is_counted, tables: None }
    }
}

pub(super) struct Extras {
    by_key: BTreeMap<Key, Extra>,
    uncounted: usize,
}

impl Extras {
    pub const fn new() -> Self {
        Self { by_key: BTreeMap::new(), uncounted: 0 }
    }

    pub fn uncounted(&self) -> usize {
        self.uncounted
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Extra> {
        self.by_key.get_mut(&key)
    }

    /// What an entry has, which is made for `owner` if it has nothing yet.
    pub fn get_or_insert(&mut self, key: Key, owner: Option<Owner<'_>>) -> &mut Extra {
        self.by_key.entry(key).or_insert_with(|| {
            let extra = Extra::new(owner);
            self.uncounted += usize::from(!extra.is_counted);
            extra
        })
    }

    /// Takes the entry's image out of the index, and gives its tables.
    pub fn remove(&mut self, key: Key) -> Option<Tables> {
        let Extra { indexed, is_counted, tables, .. } = self.by_key.remove(&key)?;
        drop(indexed);
        self.uncounted -= usize::from(!is_counted);
        tables.map(|tables| *tables)
    }
}
