//! Entries for the JIT layer's own code. [`Registry::len`] leaves them out, so that it counts what users have loaded.

use super::{Key, Registry, RegistryFull};

/// Dropping it unregisters the entry.
pub(crate) struct Uncounted {
    registry: Registry,
    key: Key,
}

impl Uncounted {
    pub fn new(registry: &Registry, image: Vec<u8>) -> Result<Self, RegistryFull> {
        let image = image.into();
        let mut state = registry.lock();
        let (key, _) = state.insert(image)?;
        state.uncounted += 1;
        Ok(Self { registry: registry.clone(), key })
    }
}

impl Drop for Uncounted {
    fn drop(&mut self) {
        let mut state = self.registry.lock();
        let image = state.remove(self.key);
        state.uncounted -= usize::from(image.is_ok());
    }
}
