//! The one switch between real and modelled synchronisation.
//!
//! The switch is a type, not a `cfg`, so turning the `loom` feature on leaves the real registry as it is.

use std::ops::DerefMut;
use std::sync::atomic::{AtomicBool, Ordering};

/// The lock and the memory that a registry is made of: [`Native`], or `jitsan::model::Loom`.
///
/// Use it as a bound to write a backend that runs on either. It cannot be implemented outside this crate.
pub trait Platform: Primitives {}

pub trait Primitives: Sized + Send + Sync + 'static {
    type Lock<T: Send>: Lock<T> + Send + Sync;
    /// A word that a debugger reads.
    type Field<T: Copy>: Field<T>;
    type Flag: Flag + Send + Sync;

    /// Whether a destructor may take a lock just now.
    fn may_lock() -> bool {
        true
    }
}

pub trait Lock<T> {
    fn new(value: T) -> Self;
    fn lock(&self) -> impl DerefMut<Target = T>;
}

pub trait Field<T> {
    fn new(value: T) -> Self;
    fn get(&self) -> T;
    fn set(&self, value: T);
}

/// Whoever sees it raised also sees all that was done before it was.
pub trait Flag {
    fn raise(&self);
    fn is_raised(&self) -> bool;
}

/// Real threads and real memory.
#[derive(Debug)]
pub enum Native {}

impl Platform for Native {}

impl Primitives for Native {
    type Lock<T: Send> = parking_lot::Mutex<T>;
    type Field<T: Copy> = std::cell::Cell<T>;
    type Flag = AtomicBool;
}

static FORKED: AtomicBool = AtomicBool::new(false);

/// Makes locks spin from now on. After a fork, parking_lot's table of waiters may be locked by, and may list, threads
/// that no longer exist. A lock that nobody parks on never looks at that table.
pub fn stop_parking() {
    FORKED.store(true, Ordering::Relaxed);
}

/// A sleep, not a yield, so that the thread that is waited for runs even if its priority is lower.
pub fn pause() {
    std::thread::sleep(std::time::Duration::from_micros(20));
}

impl<T> Lock<T> for parking_lot::Mutex<T> {
    fn new(value: T) -> Self {
        Self::new(value)
    }

    fn lock(&self) -> impl DerefMut<Target = T> {
        if !FORKED.load(Ordering::Relaxed) {
            return self.lock();
        }
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => pause(),
            }
        }
    }
}

macro_rules! cell_and_flag {
    ($cell:ty, $flag:ty) => {
        impl Flag for $flag {
            fn raise(&self) {
                self.store(true, Ordering::Release);
            }
            fn is_raised(&self) -> bool {
                self.load(Ordering::Acquire)
            }
        }

        impl<T: Copy> Field<T> for $cell {
            fn new(value: T) -> Self {
                Self::new(value)
            }
            fn get(&self) -> T {
                self.get()
            }
            fn set(&self, value: T) {
                self.set(value);
            }
        }
    };
}

cell_and_flag!(std::cell::Cell<T>, AtomicBool);

#[cfg(feature = "loom")]
pub use modelled::Loom;

#[cfg(feature = "loom")]
mod modelled {
    use super::{DerefMut, Field, Flag, Lock, Ordering, Platform, Primitives};

    /// loom's threads and memory. Usable only inside `loom::model`.
    #[derive(Debug)]
    pub enum Loom {}

    impl Platform for Loom {}

    impl Primitives for Loom {
        type Lock<T: Send> = loom::sync::Mutex<T>;
        type Field<T: Copy> = loom::cell::Cell<T>;
        type Flag = loom::sync::atomic::AtomicBool;

        /// Calling into loom while a failed model unwinds would abort the process and lose the failure's message.
        fn may_lock() -> bool {
            !std::thread::panicking()
        }
    }

    impl<T> Lock<T> for loom::sync::Mutex<T> {
        fn new(value: T) -> Self {
            Self::new(value)
        }

        fn lock(&self) -> impl DerefMut<Target = T> {
            self.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
        }
    }

    cell_and_flag!(loom::cell::Cell<T>, loom::sync::atomic::AtomicBool);
}
