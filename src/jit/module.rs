//! The handles that keep JIT code alive.

#![expect(unsafe_code, reason = "calls JIT code")]

use std::ffi::c_void;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::engine::Engine;
use super::error::Error;
use super::link::Symbol;
use super::link::standalone::Linked;
use super::run::lifetime;

/// One compiled source. Clones, and the [`Function`]s taken from them, refer to the same code.
///
/// A module has a namespace of its own. It is linked and registered when a symbol is first asked for, so host symbols
/// and imports can be supplied until then. When the last handle is dropped, its destructors run, it is unregistered,
/// and its code is freed, in that order.
#[derive(Clone)]
pub struct Module(Arc<Inner>);

struct Inner {
    engine: Arc<Engine>,
    name: String,
    object: Arc<[u8]>,
    /// The lock is held while linking.
    imports: Mutex<Vec<Arc<Linked>>>,
    linked: OnceLock<Arc<Linked>>,
}

impl Module {
    pub(super) fn alone(engine: Arc<Engine>, name: String, object: Arc<[u8]>) -> Self {
        Self(Arc::new(Inner { engine, name, object, imports: Mutex::default(), linked: OnceLock::new() }))
    }

    /// The name of its source.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The object file that it was compiled to. [`Source::object`](super::Source::object) takes it back.
    pub fn object(&self) -> &[u8] {
        &self.0.object
    }

    /// Lets this module use what `other` exports, ahead of any host symbol, and keeps `other` loaded for it.
    ///
    /// `other` is linked now and this module must not be linked yet, so imports cannot form a cycle.
    pub fn import(&self, other: &Self) -> Result<(), Error> {
        let other = Arc::clone(other.linked()?);
        let mut imports = self.0.imports.lock();
        if self.0.linked.get().is_some() {
            return Err(Error::AlreadyLinked { file: self.0.name.clone() });
        }
        imports.push(other);
        Ok(())
    }

    /// Links and registers the module now, if that has not been done. After a failure it can be tried again.
    pub fn link(&self) -> Result<(), Error> {
        self.linked().map(drop)
    }

    fn linked(&self) -> Result<&Arc<Linked>, Error> {
        let Inner { engine, name, object, imports, linked } = &*self.0;
        if let Some(linked) = linked.get() {
            return Ok(linked);
        }
        let imports = imports.lock();
        if let Some(linked) = linked.get() {
            return Ok(linked);
        }
        let new = Linked::new(name, object, &imports, &engine.loader)?;
        Ok(linked.get_or_init(|| new))
    }

    fn symbol(&self, name: &str) -> Result<(&Arc<Linked>, Symbol), Error> {
        let linked = self.linked()?;
        let not_found = || Error::NotFound { file: self.0.name.clone(), name: name.to_owned() };
        Ok((linked, *linked.exports.get(name).ok_or_else(not_found)?))
    }

    /// The function called `name`, to be called as an `F`, such as `unsafe extern "C" fn(i32) -> i32`.
    ///
    /// Choose `extern "C-unwind"` if a panic or a C++ exception may come out of it.
    pub fn function<F: Signature>(&self, name: &str) -> Result<Function<F>, Error> {
        let (linked, symbol) = self.symbol(name)?;
        if !symbol.is_code {
            return Err(Error::NotAFunction { file: self.0.name.clone(), name: name.to_owned() });
        }
        // SAFETY: it is not null, and only an unsafe call can do anything with the pointer.
        Ok(Function { pointer: unsafe { F::from_address(symbol.address) }, linked: Arc::clone(linked) })
    }

    /// Where a function or a variable is, for as long as this module lives. It runs no constructors.
    pub fn address(&self, name: &str) -> Result<NonNull<c_void>, Error> {
        let address = self.symbol(name)?.1.address;
        NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
            .ok_or_else(|| Error::NotFound { file: self.0.name.clone(), name: name.to_owned() })
    }

    /// Its entry in the registry, once it is linked. Unregistering that hides the module from debuggers early.
    pub fn key(&self) -> Option<crate::Key> {
        self.0.linked.get().map(|linked| linked.loaded.registration.key())
    }

    /// Runs the constructors now, by priority and after those of the imports. Otherwise the first call runs them.
    ///
    /// # Panics
    ///
    /// If one of them has unwound before. So does every later call into the module.
    ///
    /// # Safety
    ///
    /// The constructors must be safe to run now, and the destructors when the last handle is dropped.
    pub unsafe fn initialize(&self) -> Result<(), Error> {
        // SAFETY: the caller guarantees that the constructors and the destructors are safe to run.
        unsafe { self.linked()?.initialize() };
        Ok(())
    }

    /// Runs the module's `atexit` handlers and destructors now, as at the end of a program, and leaves it loaded.
    /// Otherwise dropping the last handle runs them.
    ///
    /// # Safety
    ///
    /// Whatever of its code runs afterwards must be safe to run with its globals destroyed.
    pub unsafe fn finalize(&self) {
        if let Some(linked) = self.0.linked.get() {
            // SAFETY: the caller guarantees that no code relies on the globals once they are destroyed.
            unsafe { lifetime::finalize(&[&linked.loaded.lifetime]) };
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("name", &self.0.name).field("linked", &self.0.linked.get().is_some()).finish()
    }
}

/// A JIT function of type `F`. It keeps its module's code loaded and registered.
#[derive(Clone)]
pub struct Function<F> {
    pointer: F,
    linked: Arc<Linked>,
}

impl<F: Signature> Function<F> {
    /// The bare pointer, once the module's constructors have run.
    ///
    /// # Safety
    ///
    /// As for [`Module::initialize`]. The pointer must not be called once the module's last handle has been dropped.
    pub unsafe fn as_raw(&self) -> F {
        // SAFETY: the caller guarantees that the constructors and the destructors are safe to run.
        unsafe { self.linked.initialize() };
        self.pointer
    }
}

impl<F> fmt::Debug for Function<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").finish_non_exhaustive()
    }
}

/// An `unsafe extern "C"` or `unsafe extern "C-unwind"` function pointer with up to twelve arguments.
pub trait Signature: sealed::FromAddress {}

mod sealed {
    pub trait FromAddress: Copy {
        /// # Safety
        ///
        /// `address` is not 0.
        unsafe fn from_address(address: u64) -> Self;
    }
}

macro_rules! signature {
    ($abi:literal $($argument:ident: $kind:ident)*) => {
        impl<R, $($kind),*> Signature for unsafe extern $abi fn($($kind),*) -> R {}

        impl<R, $($kind),*> sealed::FromAddress for unsafe extern $abi fn($($kind),*) -> R {
            unsafe fn from_address(address: u64) -> Self {
                // SAFETY: a function pointer may hold any address but 0.
                unsafe { std::mem::transmute(ptr::with_exposed_provenance::<()>(address as usize)) }
            }
        }

        impl<R, $($kind),*> Function<unsafe extern $abi fn($($kind),*) -> R> {
            /// Calls the function, after the module's constructors if they have not run.
            ///
            /// # Safety
            ///
            /// The function must have this type and be safe to call so. See [`Module::initialize`] too.
            #[allow(clippy::too_many_arguments, reason = "it has as many as the function")]
            pub unsafe fn call(&self, $($argument: $kind),*) -> R {
                // SAFETY: the caller guarantees that the function has this type, and `self` keeps its code loaded.
                unsafe { self.as_raw()($($argument),*) }
            }
        }
    };
}

macro_rules! signatures {
    () => {
        signature!("C");
        signature!("C-unwind");
    };
    ($first:ident: $first_kind:ident $($argument:ident: $kind:ident)*) => {
        signature!("C" $first: $first_kind $($argument: $kind)*);
        signature!("C-unwind" $first: $first_kind $($argument: $kind)*);
        signatures!($($argument: $kind)*);
    };
}

signatures!(a: A b: B c: C d: D e: E f: F g: G h: H i: I j: J k: K l: L);
