//! A registry that is given its list when it is first used, in a process that may fork at any moment.

use std::ops::DerefMut;

use super::list::EntryList;
use super::placement::Placement;
use super::state::State;
use crate::sync::{Flag, Lock, Platform};

/// What holds a list, and is needed only if that list is taken.
pub(super) trait Holder {
    /// It is called under the registry's lock, so that no fork finds the list in use and its holder not kept.
    fn keep(self);
    fn discard(self);
}

pub(super) struct LazyState<P: Platform> {
    pub state: P::Lock<State<P>>,
    /// Not a `Once`: the child of a fork would wait for ever on a parent's thread that was inside it.
    pub is_placed: P::Flag,
}

impl<P: Platform> LazyState<P> {
    /// `load` takes the dynamic linker's lock, so it runs outside ours: a library's constructor may take the two in the
    /// other order. Threads that come together therefore each load a list, and one of them wins.
    pub fn get<H: Holder>(&self, load: impl FnOnce() -> (EntryList<P>, Placement, H)) -> &P::Lock<State<P>> {
        if !self.is_placed.is_raised() {
            let (list, placement, holder) = load();
            let mut state = self.state.lock();
            if state.placement().is_none() {
                state.place(list, placement);
                holder.keep();
            } else {
                drop((state, list));
                holder.discard();
            }
            self.is_placed.raise();
        }
        &self.state
    }

    /// Moves to LLVM's list without loading our library, whose idle descriptor lldb might otherwise pick.
    ///
    /// Fails with the number of entries, if there are any.
    pub fn share(&self, list: EntryList<P>) -> Result<(), usize> {
        let mut state = self.state.lock();
        match (state.placement(), state.len()) {
            (Some(Placement::Shared), _) => {}
            (_, 0) => state.place(list, Placement::Shared),
            (_, entries) => return Err(entries),
        }
        self.is_placed.raise();
        Ok(())
    }

    /// While this is held, a fork gives its child a whole list.
    pub fn before_fork(&self) -> impl DerefMut<Target = State<P>> {
        self.state.lock()
    }
}
