//! Records the threads of a forked child that are left waiting in code that leads to the hook, with the threads that
//! called the hook in its parent. One of those may have held a lock at the fork.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use std::sync::Arc;

use super::hook_paths::{self, HookPaths};
use crate::detector::arch::{self, Destination};
use crate::detector::symbolize::Binary;
use crate::detector::trace::{Address, ForkPoint, ForkWait, Frame, FunctionId, Module, Registrar, Site, Sleep};
use crate::detector::watch::{Space, Stopped, endless_wait};

/// Unoptimised, LLVM's mutex puts seven frames between the wait and the function that wants the lock.
const LOCK_DEPTH: usize = 8;

/// Where glibc's mutex has the id of its owner, from the word that threads wait on.
const OWNER_OFFSET: u64 = 8;

/// Parts of the names of the functions in which threads wait for locks that record no owner: Rust's, parking_lot's,
/// glibc's read-write lock and musl's mutex.
const OWNERLESS_WAITS: [&str; 6] = [
    "lock_contended",
    "write_contended",
    "lock_slow",
    "lock_exclusive_slow",
    "pthread_rwlock",
    "pthread_mutex_timedlock",
];

/// A fork that made this process or one of its ancestors.
struct Fork {
    site: Site,
    /// The parent's threads at their last calls before it. One that had made none is added at its first.
    registrars: RefCell<Vec<Registrar>>,
}

/// A wait that a signal has interrupted, with the word that the thread waited on and its value then.
struct InterruptedWait {
    word: Address,
    value: Option<u32>,
    sleep: Sleep,
}

#[derive(Default)]
pub struct ForkWaits {
    /// The living threads, by their numbers.
    registrars: HashMap<u32, Registrar>,
    paths: HookPaths,
    /// The latest is last.
    ancestry: Vec<Rc<Fork>>,
    children: Vec<Weak<Fork>>,
    has_lost_a_thread: bool,
    has_called_hook: bool,
    /// A signal's handler may end the process, and by then the wait is over.
    interrupted: HashMap<u32, InterruptedWait>,
}

impl ForkWaits {
    /// `origin` is the code that asked for the registration.
    pub fn hook_called(&mut self, stop: &Stopped<'_>, owner: &Arc<Module>, site: &Site, origin: Option<&Frame>) {
        let registrar =
            Registrar { tid: stop.thread.tid.as_raw().cast_unsigned(), site: site.clone(), owner: Arc::clone(owner) };
        let last = self.registrars.insert(stop.thread.number, registrar.clone());
        if last.is_none() {
            let children = self.children.iter().filter_map(Weak::upgrade);
            children.for_each(|fork| fork.registrars.borrow_mut().push(registrar.clone()));
        }
        self.paths.hook_called(site, origin);
        self.has_called_hook = true;
    }

    /// The state for the child of the fork at `site`.
    pub fn fork(&mut self, site: Site) -> Self {
        let fork = Rc::new(Fork { site, registrars: RefCell::new(self.registrars.values().cloned().collect()) });
        self.children.retain(|child| child.strong_count() > 0);
        self.children.push(Rc::downgrade(&fork));
        let ancestry = self.ancestry.iter().cloned().chain([fork]).collect();
        Self { ancestry, paths: self.paths.clone(), ..Self::default() }
    }

    /// Whether the process was forked from one that calls the hook, and has not called it since.
    pub fn has_yet_to_register(&self) -> bool {
        !self.has_called_hook && self.ancestry.last().is_some_and(|fork| !fork.registrars.borrow().is_empty())
    }

    pub fn thread_left(&mut self, thread: u32) {
        self.registrars.remove(&thread);
        self.interrupted.remove(&thread);
        self.has_lost_a_thread = true;
    }

    pub fn signal(&mut self, stop: &Stopped<'_>, space: &mut Space) {
        if let Some((word, sleep)) = self.sleep(stop, space) {
            let sleep = Sleep { was_interrupted: true, ..sleep };
            self.interrupted.insert(stop.thread.number, InterruptedWait { word, value: read_word(space, word), sleep });
        }
    }

    /// The waits of a thread that is ending or being let go: its present one, and one that a signal has interrupted.
    pub fn parting(&mut self, stop: &Stopped<'_>, space: &mut Space) -> Vec<ForkWait> {
        let present = self.sleep(stop, space).map(|(_, sleep)| sleep);
        let earlier = self.interrupted.remove(&stop.thread.number).filter(|it| read_word(space, it.word) == it.value);
        present.into_iter().chain(earlier.map(|it| it.sleep)).map(|sleep| self.record(Some(sleep), space)).collect()
    }

    pub fn record(&self, sleep: Option<Sleep>, space: &Space) -> ForkWait {
        let forks = self.ancestry.iter().map(|fork| ForkPoint {
            site: fork.site.clone(),
            functions: fork.site.stack.iter().filter_map(|frame| hook_paths::function_of(frame, space)).collect(),
            registrars: fork.registrars.borrow().clone(),
        });
        ForkWait { process: space.process.as_raw().cast_unsigned(), forks: forks.collect(), sleep }
    }

    /// The thread's futex and its wait there, if it is near some function that has been seen on the way to the hook.
    fn sleep(&self, stop: &Stopped<'_>, space: &mut Space) -> Option<(Address, Sleep)> {
        let word = endless_wait(stop.registers).filter(|_| !self.ancestry.is_empty())?;
        let (site, on_the_way) = (stop.site(space), self.paths.functions(space));
        let near = site.stack.iter().take(LOCK_DEPTH);
        let functions = near.clone().filter_map(|frame| hook_paths::function_of(frame, space));
        let registering = Vec::from_iter(functions.filter(|function| on_the_way.contains(function)));
        // The registering function may have been inlined into the one that the child is in.
        let calls = near.clone().find_map(|frame| calls_under_lock(frame, space.binary_of(frame)?));
        let registers_under_lock = calls.into_iter().flatten().any(|call| on_the_way.contains(&call));
        if registering.is_empty() && !registers_under_lock {
            return None;
        }
        let is_ownerless = |name| OWNERLESS_WAITS.iter().any(|it| memchr::memmem::find(name, it.as_bytes()).is_some());
        let mut names = near.filter_map(|frame| Some(space.binary_of(frame)?.names_at(frame.address))).flatten();
        let sleep = Sleep {
            owner_word: read_word(space, word.offset(OWNER_OFFSET)),
            is_in_ownerless_lock: names.any(is_ownerless),
            has_always_been_alone: space.threads == 1 && !self.has_lost_a_thread,
            registering,
            registers_under_lock,
            was_interrupted: false,
            site: site.clone(),
        };
        Some((word, sleep))
    }
}

fn read_word(space: &Space, at: Address) -> Option<u32> {
    let mut word = [0; 4];
    space.target.read(at, &mut word).then(|| u32::from_le_bytes(word))
}

/// The functions that a frame's code calls from there until it unlocks a mutex, if its file ever does.
fn calls_under_lock<'a>(frame: &Frame, binary: &'a Binary) -> Option<impl Iterator<Item = FunctionId> + use<'a>> {
    let unlock = binary.import_slot("pthread_mutex_unlock")?;
    // A frame's address is that of the last byte of its call.
    let rest = frame.address + 1..binary.function_around(frame.address)?.end;
    let calls = arch::destinations(binary.code(&rest), rest.start);
    Some(calls.take_while(move |&to| binary.slot_behind(to) != Some(unlock)).filter_map(|to| match to {
        Destination::Direct(function) => Some((binary.module.id, function)),
        Destination::Through(_) => None,
    }))
}
