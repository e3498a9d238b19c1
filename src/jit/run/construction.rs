//! Lets one thread run a module's constructors, while those that need the same module wait.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use crossbeam::atomic::AtomicCell;
use parking_lot::lock_api::GetThreadId;
use parking_lot::{Condvar, Mutex, RawThreadId};

type Thread = NonZeroUsize;

/// The thread that each waiting thread waits for. A module's stage changes only under this lock.
static WAITS: Mutex<BTreeMap<Thread, Thread>> = Mutex::new(BTreeMap::new());
static ENDED: Condvar = Condvar::new();

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    NotStarted,
    Running(Thread),
    Done,
    Unwound,
}

#[derive(Default)]
pub struct Construction(AtomicCell<Stage>);

impl Construction {
    pub fn is_done(&self) -> bool {
        self.0.load() == Stage::Done
    }

    pub fn is_running_here(&self) -> bool {
        self.0.load() == Stage::Running(RawThreadId.nonzero_thread_id())
    }

    /// Waits for a thread that is running the constructors. It gives something if running them is the caller's task.
    ///
    /// A constructor may call the host, and the host may call a module. So the constructors may be waiting for the
    /// caller, on this thread or through others. The caller then goes on without them, as it would in a native program.
    pub fn claim(&self) -> Option<Claim<'_>> {
        let (mut waits, me) = (WAITS.lock(), RawThreadId.nonzero_thread_id());
        loop {
            match self.0.load() {
                Stage::NotStarted => {
                    self.0.store(Stage::Running(me));
                    return Some(Claim { construction: self, outcome: Stage::Unwound });
                }
                Stage::Running(runner) => {
                    if std::iter::successors(Some(runner), |thread| waits.get(thread).copied()).any(|it| it == me) {
                        return None;
                    }
                    waits.insert(me, runner);
                    ENDED.wait(&mut waits);
                }
                Stage::Done => return None,
                Stage::Unwound => panic!("one of this module's constructors has unwound"),
            }
        }
    }
}

/// The task of running a module's constructors. Dropping it unfinished poisons the module.
pub struct Claim<'a> {
    construction: &'a Construction,
    outcome: Stage,
}

impl Claim<'_> {
    pub fn finish(mut self) {
        self.outcome = Stage::Done;
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let (mut waits, me) = (WAITS.lock(), RawThreadId.nonzero_thread_id());
        self.construction.0.store(self.outcome);
        // Those that wait for another module of this thread's say so again.
        waits.retain(|_, runner| *runner != me);
        ENDED.notify_all();
    }
}
