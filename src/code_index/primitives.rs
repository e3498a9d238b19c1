//! What `left_right.rs` is made of, with the interface that loom gives it, so that the models can run the same source.

pub use std::sync::atomic::AtomicUsize;

pub use crate::sync::pause;

pub struct UnsafeCell<T>(pub std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, change: impl FnOnce(*mut T) -> R) -> R {
        change(self.0.get())
    }
}
