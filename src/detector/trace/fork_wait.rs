//! A thread of a forked child that was still on its way to the hook when it ended or was let go.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::site::{Module, Site};

/// The id of a file, and where the function starts in it.
pub type FunctionId = (u32, u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForkWait {
    pub process: u32,
    /// The forks that have led to the process. The latest is last.
    pub forks: Vec<ForkPoint>,
    /// `None` if the thread was running when a signal killed it, in a process that had never called the hook.
    pub sleep: Option<Sleep>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForkPoint {
    pub site: Site,
    /// The functions on that stack.
    pub functions: Vec<FunctionId>,
    /// The parent's threads that call the hook.
    pub registrars: Vec<Registrar>,
}

/// A thread at its last call of the hook before a fork, or else at its first one afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registrar {
    pub tid: u32,
    pub site: Site,
    /// The file that defines the descriptor.
    pub owner: Arc<Module>,
}

/// A futex wait with no timeout, which only the thread's own process can end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sleep {
    pub site: Site,
    /// The word in which a glibc mutex has the id of its owner.
    pub owner_word: Option<u32>,
    /// The thread is in the slow path of a lock that records no owner.
    pub is_in_ownerless_lock: bool,
    /// The process has never had a second thread.
    pub has_always_been_alone: bool,
    /// The innermost functions on its stack that have also been seen on the way to the hook.
    pub registering: Vec<FunctionId>,
    /// It would call such a function before it unlocks a mutex.
    pub registers_under_lock: bool,
    /// A signal's handler had taken the thread out of the wait, and the futex has kept its value since.
    pub was_interrupted: bool,
}

impl ForkWait {
    pub fn sites(&mut self) -> impl Iterator<Item = &mut Site> {
        let of_forks = self.forks.iter_mut().flat_map(|ForkPoint { site, registrars, .. }| {
            registrars.iter_mut().map(|registrar| &mut registrar.site).chain([site])
        });
        of_forks.chain(self.sleep.as_mut().map(|sleep| &mut sleep.site))
    }
}
