//! A JIT function, as its callers hold it.

#![expect(unsafe_code, reason = "calls JIT code")]

use std::ffi::c_void;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::dylib::Hold;
use super::error::Error;
use super::link::Symbol;

/// A symbol that has been looked up, or has not been found, in the module or namespace called `file`.
pub(super) struct Lookup<'a> {
    pub file: &'a str,
    pub name: &'a str,
    pub found: Option<(Symbol, Arc<Hold>)>,
}

impl Lookup<'_> {
    fn not_found(&self) -> Error {
        Error::NotFound { file: self.file.to_owned(), name: self.name.to_owned() }
    }

    pub fn function<F: Signature>(mut self) -> Result<Function<F>, Error> {
        let (symbol, hold) = self.found.take().ok_or_else(|| self.not_found())?;
        if !symbol.is_code || symbol.address == 0 {
            return Err(Error::NotAFunction { file: self.file.to_owned(), name: self.name.to_owned() });
        }
        // SAFETY: the address is not 0, and only an unsafe call can do anything with the pointer.
        Ok(Function { pointer: unsafe { F::from_address(symbol.address) }, hold })
    }

    /// Calls that no pin announces may come through it, since a variable may be a table of functions.
    pub fn address(self) -> Result<NonNull<c_void>, Error> {
        self.found.iter().for_each(|(_, hold)| hold.expose());
        self.address_of_plain_data()
    }

    pub fn address_of_plain_data(self) -> Result<NonNull<c_void>, Error> {
        let (symbol, _) = self.found.as_ref().ok_or_else(|| self.not_found())?;
        NonNull::new(ptr::with_exposed_provenance_mut(symbol.address as usize)).ok_or_else(|| self.not_found())
    }
}

/// A JIT function of type `F`. It keeps its module's code loaded and registered.
#[derive(Clone)]
pub struct Function<F> {
    pointer: F,
    hold: Arc<Hold>,
}

impl<F: Signature> Function<F> {
    /// The bare pointer, once the module's constructors have run.
    ///
    /// Calls through it cannot be seen, so each [redefinable](super::Namespace::redefine) function that it can lead to
    /// keeps all its versions from now on.
    ///
    /// # Safety
    ///
    /// As for [`Module::initialize`](super::Module::initialize). The pointer must not be called once the module's last
    /// handle has been dropped. If it is `extern "C"`, nothing may unwind out of it, not even a panic of the handler for
    /// [lazy failures](super::Builder::on_lazy_failure).
    pub unsafe fn as_raw(&self) -> F {
        self.hold.expose();
        // SAFETY: the caller guarantees that the constructors and the destructors are safe to run.
        unsafe { self.hold.initialize() };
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
            /// The function must have this type and be safe to call so. See
            /// [`Module::initialize`](super::Module::initialize) too.
            #[allow(clippy::too_many_arguments, reason = "it has as many as the function")]
            pub unsafe fn call(&self, $($argument: $kind),*) -> R {
                let _call = self.hold.pin();
                // Under the "C" ABI, a panic that reaches this frame aborts the process. It could come from safe code, as
                // the handler for lazy failures is, and would be undefined behaviour in a direct call.
                #[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
                extern $abi fn boundary<R>(call: impl FnOnce() -> R) -> R {
                    call()
                }
                // SAFETY: the caller guarantees that the function has this type. `self` keeps its code loaded, and the
                // pin keeps any version that is replaced meanwhile.
                unsafe {
                    self.hold.initialize();
                    let pointer: unsafe extern "C-unwind" fn($($kind),*) -> R = std::mem::transmute_copy(&self.pointer);
                    boundary(|| pointer($($argument),*))
                }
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
