//! What a stub reads to learn where its calls go.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::jit::run::caller;

/// It says where a call is to go. It may point the slot there, so that later calls do not ask.
pub type Resolver = Box<dyn Fn(&Slot) -> u64 + Send + Sync>;

#[repr(C)]
pub struct Slot {
    pub target: AtomicU64,
    pub itself: *const Self,
    pub trampoline: u64,
    /// It is asked for the target while that still leads to the trampoline.
    pub resolver: Option<Box<Resolver>>,
}

impl Slot {
    /// Any thread may be calling its stub meanwhile.
    pub fn point_at(&self, target: u64) {
        self.target.store(target, Ordering::SeqCst);
    }
}

pub extern "C-unwind" fn resolve(slot: &Slot) -> u64 {
    let resolver = slot.resolver.as_deref().expect("only a slot with a resolver leads here");
    caller::undisturbed(|| resolver(slot))
}
