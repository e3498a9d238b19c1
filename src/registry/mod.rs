//! Registers JIT code with debuggers, under one lock and with keys that are never reused.
//!
//! ```
//! use jitsan::{KeyError, Registry, image};
//!
//! # let code = 0x7000_0000..0x7000_0020;
//! let registry = Registry::global();
//! let registration = registry.register(image::for_function("add", code))?;
//! let key = registration.key();
//!
//! drop(registration); // Do this before freeing the code.
//! assert_eq!(registry.unregister(key), Err(KeyError::Stale(key)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod by_address;
mod executable;
mod extras;
mod first_use;
mod key;
mod library;
pub(crate) mod list;
#[cfg(all(test, feature = "loom"))]
mod models;
mod occupancy;
mod on_demand;
mod on_disk;
mod placement;
mod port;
mod process;
mod state;
mod tracer;

use std::fmt;
use std::ops::DerefMut;
use std::sync::Arc;

pub use self::by_address::{Freed, Loaded, UnknownAddress};
pub(crate) use self::extras::Owner;
pub use self::key::{CAPACITY, Key, KeyError, RegistryFull};
pub use self::list::ListError;
use self::list::{Descriptor, EntryList, Port};
pub use self::placement::Placement;
pub(crate) use self::process::index_global_entries;
use self::state::State;
use crate::sync::Lock;
pub use crate::sync::{Native, Platform};
use crate::unwinder::{Tables, Unwinder};

/// A list of JIT code for debuggers. Clones refer to the same list.
///
/// One lock covers the keys, the list, the descriptor and the call of the hook. No code of the caller's runs under it.
pub struct Registry<P: Platform = Native>(Home<P>);

enum Home<P: Platform> {
    Process(&'static P::Lock<State<P>>),
    Heap(Arc<Owned<P>>),
}

/// A registry that ends with its last handle, and then unregisters whatever is left.
struct Owned<P: Platform> {
    state: P::Lock<State<P>>,
    /// A model has one in place of the process's.
    unwinder: Option<Arc<dyn Unwinder>>,
}

impl<P: Platform> Drop for Owned<P> {
    fn drop(&mut self) {
        // The lock is free. Taking it shows loom the ordering that the `Arc` gives.
        if P::may_lock() {
            self.state.lock().clear();
        }
    }
}

const _: () = {
    const fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<Registry>();
    send_and_sync::<Registration>();
};

impl Registry {
    /// The registry that debuggers read.
    ///
    /// It is never torn down, so it works in static destructors and at exit. It also works in the child of a `fork`,
    /// whatever other threads were doing with it.
    pub fn global() -> Self {
        Self(Home::Process(process::state()))
    }

    /// A new, empty registry that no debugger reads, for tests or for turning registration off.
    ///
    /// Unlike the global one, it must not be used in the child of a `fork` that was taken while it was in use.
    pub fn detached() -> Self {
        Self::with_port(Descriptor::new(), None)
    }

    /// Moves the global registry into the list of the LLVM in this process.
    ///
    /// lldb reads one list per process, so this is the way to have it find your code by itself when it attaches.
    /// Call it before anything else uses the global registry.
    ///
    /// # Safety
    ///
    /// LLVM does not take our lock. From now on, no thread may register or unregister through LLVM while another uses
    /// the global registry, LLVM must keep its list intact, and LLVM must stay loaded.
    #[expect(unsafe_code, reason = "the caller vouches for LLVM")]
    pub unsafe fn share_llvm_list() -> Result<(), ShareError> {
        // SAFETY: the caller guarantees that LLVM stays loaded, and keeps off its list while we use it.
        let list = unsafe { placement::shared() }.ok_or(ShareError::NoLlvm)?;
        process::share(list).map_err(|entries| ShareError::NotEmpty { entries })
    }
}

impl<P: Platform> Registry<P> {
    pub(crate) fn with_port(port: impl Port<P> + 'static, unwinder: Option<Arc<dyn Unwinder>>) -> Self {
        let state = State::new(Some((EntryList::new(port), Placement::Detached)));
        Self(Home::Heap(Arc::new(Owned { state: Lock::new(state), unwinder })))
    }

    fn lock(&self) -> impl DerefMut<Target = State<P>> {
        match &self.0 {
            Home::Process(state) => *state,
            Home::Heap(owned) => &owned.state,
        }
        .lock()
    }

    /// Shows debuggers an image: an ELF file whose sections carry their load addresses, or data for a custom reader.
    ///
    /// Drop the handle before you free the code that the image describes.
    pub fn register(&self, image: impl Into<Box<[u8]>>) -> Result<Registration<P>, RegistryFull> {
        self.register_for(None, image.into())
    }

    pub(crate) fn register_for(
        &self,
        owner: Option<Owner<'_>>,
        image: Box<[u8]>,
    ) -> Result<Registration<P>, RegistryFull> {
        let (key, _) = self.lock().insert(image, owner)?;
        Ok(Registration { registry: Some(self.clone()), key })
    }

    /// Unregisters an entry by its key. If a [`Registration`] still holds the key, dropping it will do nothing.
    pub fn unregister(&self, key: Key) -> Result<(), KeyError> {
        let remains = self.lock().remove(key);
        remains.map(drop)
    }

    /// Registers an image under a name that the caller chose and may use again, as LLVM's `notifyObjectLoaded` does.
    ///
    /// Every load gets an entry of its own, even if the last one under `address` has not been freed. Entries made this
    /// way are evicted when a newer image is loaded over their sections, since their own code must be gone by then.
    pub fn notify_object_loaded(&self, address: u64, image: impl Into<Box<[u8]>>) -> Result<Loaded, RegistryFull> {
        let image = image.into();
        self.lock().load(address, image)
    }

    /// Retires the oldest load under `address`, as LLVM's `notifyFreeingObject` would.
    ///
    /// An address cannot say which load a free means, so one order cannot be told apart: load, load, free may be the
    /// first owner freeing late, or the second freeing on time after the first never did. It is taken as late, which
    /// spares the newer code. If it was the other, the second entry stays until it is evicted.
    pub fn notify_freeing_object(&self, address: u64) -> Result<Freed, UnknownAddress> {
        self.lock().free(address)
    }

    /// Whether `key` names an entry that is registered now.
    pub fn contains(&self, key: Key) -> bool {
        self.lock().contains(key)
    }

    /// How many entries are registered, besides those that the JIT layer makes for its own stubs.
    pub fn len(&self) -> usize {
        self.lock().counted()
    }

    /// Whether no entry is registered.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The unwinder that goes with it, unless that is the process's own.
    pub(crate) fn unwinder(&self) -> Option<Arc<dyn Unwinder>> {
        match &self.0 {
            Home::Process(_) => None,
            Home::Heap(owned) => owned.unwinder.clone(),
        }
    }

    /// Which descriptor this registry writes.
    pub fn placement(&self) -> Placement {
        self.lock().placement().unwrap_or(Placement::Detached)
    }

    /// Walks the whole list as an attaching debugger would, and checks its links and that every entry is in it.
    pub fn verify(&self) -> Result<(), ListError> {
        self.lock().verify()
    }
}

impl<P: Platform> Clone for Registry<P> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            &Home::Process(state) => Home::Process(state),
            Home::Heap(state) => Home::Heap(Arc::clone(state)),
        })
    }
}

impl<P: Platform> fmt::Debug for Registry<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

/// Keeps an image registered. Dropping it unregisters the image and then frees it.
///
/// One that comes from a [`Description`](crate::describe::Description) then takes its frame rules from the unwinder too.
#[must_use = "dropping a registration unregisters it"]
pub struct Registration<P: Platform = Native> {
    /// `None` once the key has been given away.
    registry: Option<Registry<P>>,
    key: Key,
}

impl<P: Platform> Registration<P> {
    /// The entry's key.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Has `tables` withdrawn just after the entry, however that goes. The entry must have an owner.
    pub(crate) fn with_tables(self, tables: Tables) -> Self {
        // If the entry has gone already, they are dropped here, outside the lock.
        let mut tables = Some(tables);
        if let Some(registry) = &self.registry {
            registry.lock().attach(self.key, &mut tables);
        }
        self
    }

    /// Gives up the handle. The entry stays until the key is passed to [`Registry::unregister`].
    #[must_use = "without its key, the entry can never be unregistered"]
    pub fn into_key(mut self) -> Key {
        self.registry = None;
        self.key
    }
}

impl<P: Platform> Drop for Registration<P> {
    fn drop(&mut self) {
        if let Some(registry) = self.registry.as_ref().filter(|_| P::may_lock()) {
            // The only failure is a stale key, and then the entry is gone already.
            let _ = registry.unregister(self.key);
        }
    }
}

impl<P: Platform> fmt::Debug for Registration<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.key).finish()
    }
}

/// Why [`Registry::share_llvm_list`] changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ShareError {
    /// No other JIT in the process exports a descriptor and a hook.
    #[error("nothing in this process exports __jit_debug_descriptor and __jit_debug_register_code")]
    NoLlvm,
    /// Entries cannot move between lists.
    #[error("the registry already holds {entries} entries; share LLVM's list before registering anything")]
    NotEmpty {
        /// How many entries it holds.
        entries: usize,
    },
}
