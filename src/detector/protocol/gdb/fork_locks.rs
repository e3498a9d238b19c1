//! Sees a forked child wait for a registration lock that another thread of its parent held at the fork.
//!
//! That thread does not exist in the child, so the wait never ends. The lock is taken for the JIT's if its holder is a
//! thread that calls the hook, and the child is waiting inside a function that leads to the hook.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::{Rc, Weak};

use nix::unistd::Pid;

use super::hook_paths::{self, HookPaths};
use crate::detector::arch::{self, Destination};
use crate::detector::symbolize::Binary;
use crate::detector::trace::{Address, Frame, Observation, Site};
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

/// A thread that has called a hook, as of one such call.
#[derive(Clone)]
struct Registrar {
    tid: Pid,
    descriptor: Address,
    site: Site,
}

/// A fork that made this process or one of its ancestors.
struct Fork {
    site: Site,
    /// The parent's threads at their last calls before it. One that had made none is added at its first.
    registrars: RefCell<Vec<Registrar>>,
}

impl Fork {
    /// Those threads, less the one that forked.
    fn others(&self) -> impl Iterator<Item = Registrar> {
        self.registrars.borrow().clone().into_iter().filter(|it| it.site.thread != self.site.thread)
    }
}

/// How a thread of a forked child was waiting on its way to a hook.
pub enum Hang {
    /// The observation is for this descriptor's list.
    Deadlock(Address, Box<Observation>),
    /// It may as well have been waiting for work.
    Unexplained,
}

/// A hang, with the word that the thread waited on and its value then.
struct Wait {
    word: Address,
    value: Option<u32>,
    hang: Hang,
}

#[derive(Default)]
pub struct ForkLocks {
    /// The living threads, by their numbers.
    registrars: HashMap<u32, Registrar>,
    paths: HookPaths,
    /// The latest is last.
    ancestry: Vec<Rc<Fork>>,
    children: Vec<Weak<Fork>>,
    has_lost_a_thread: bool,
    /// The process has got through the lock, or has been seen to wait for it.
    has_answered: bool,
    /// A signal's handler may end the process, and by then the wait is over.
    interrupted: HashMap<u32, Wait>,
}

impl ForkLocks {
    /// `origin` is the code that asked for the registration.
    pub fn hook_called(&mut self, stop: &Stopped<'_>, descriptor: Address, site: &Site, origin: Option<&Frame>) {
        let registrar = Registrar { tid: stop.thread.tid, descriptor, site: site.clone() };
        let last = self.registrars.insert(stop.thread.number, registrar.clone());
        if last.is_none() {
            let children = self.children.iter().filter_map(Weak::upgrade);
            children.for_each(|fork| fork.registrars.borrow_mut().push(registrar.clone()));
        }
        self.paths.hook_called(site, origin);
        self.has_answered = true;
    }

    /// The state for the child of the fork at `site`.
    pub fn fork(&mut self, site: Site) -> Self {
        let fork = Rc::new(Fork { site, registrars: RefCell::new(self.registrars.values().cloned().collect()) });
        self.children.retain(|child| child.strong_count() > 0);
        self.children.push(Rc::downgrade(&fork));
        let ancestry = self.ancestry.iter().cloned().chain([fork]).collect();
        Self { ancestry, paths: self.paths.clone(), ..Self::default() }
    }

    /// Whether the process was forked beside a thread that calls the hook, and has not called it since.
    pub fn may_have_a_held_lock(&self) -> bool {
        !self.has_answered && self.ancestry.last().is_some_and(|fork| fork.others().next().is_some())
    }

    pub fn thread_left(&mut self, thread: u32) {
        self.registrars.remove(&thread);
        self.interrupted.remove(&thread);
        self.has_lost_a_thread = true;
    }

    pub fn signal(&mut self, stop: &Stopped<'_>, space: &mut Space) {
        let wait = self.wait(stop, space);
        self.interrupted.extend(wait.map(|wait| (stop.thread.number, wait)));
    }

    /// The hang of a thread that is ending or being let go, if it has one.
    pub fn parting(&mut self, stop: &Stopped<'_>, space: &mut Space) -> Option<Hang> {
        let is_still_locked =
            |wait: &Wait| matches!(wait.hang, Hang::Deadlock(..)) && read_word(space, wait.word) == wait.value;
        let interrupted = self.interrupted.remove(&stop.thread.number).filter(is_still_locked);
        let hang = self.wait(stop, space).or(interrupted).map(|wait| wait.hang);
        self.has_answered |= hang.is_some();
        hang
    }

    fn wait(&self, stop: &Stopped<'_>, space: &mut Space) -> Option<Wait> {
        let (word, latest) = endless_wait(stop.registers).zip(self.ancestry.last())?;
        let blocked = stop.site(space);
        let holder = self.owner(word, space).or_else(|| self.likely_holder(latest, &blocked, space));
        let fork = holder.as_ref().map_or(&**latest, |&(fork, _)| fork);
        let is_plausible = holder.is_some() || fork.others().next().is_some();
        let hang = match holder {
            _ if !is_plausible || !self.leads_to_a_hook(&blocked, &fork.site, space) => return None,
            Some((_, Registrar { descriptor, site: holder, .. })) => Hang::Deadlock(
                descriptor,
                Box::new(Observation::ForkLocked { holder, fork: fork.site.clone(), blocked }),
            ),
            None => Hang::Unexplained,
        };
        Some(Wait { word, value: read_word(space, word), hang })
    }

    fn has_always_been_alone(&self, space: &Space) -> bool {
        space.threads == 1 && !self.has_lost_a_thread
    }

    /// The thread that a glibc mutex names. The one that forked lives on here, and may yet unlock it for another.
    fn owner(&self, word: Address, space: &Space) -> Option<(&Fork, Registrar)> {
        let owner = Pid::from_raw(read_word(space, word.offset(OWNER_OFFSET))?.cast_signed());
        self.ancestry.iter().rev().find_map(|fork| {
            let owner = fork.registrars.borrow().iter().find(|it| it.tid == owner)?.clone();
            (owner.site.thread != fork.site.thread || self.has_always_been_alone(space)).then_some((&**fork, owner))
        })
    }

    /// For a lock that names none, the thread that was at a hook nearest to the fork. That the holder is the parent's
    /// is certain only if this process has never had a second thread.
    fn likely_holder<'a>(&self, fork: &'a Fork, blocked: &Site, space: &Space) -> Option<(&'a Fork, Registrar)> {
        let frames = blocked.stack.iter().take(LOCK_DEPTH).filter(|_| self.has_always_been_alone(space));
        let mut names = frames.filter_map(|frame| Some(space.binary_of(frame)?.names_at(frame.address))).flatten();
        names.find(|name| OWNERLESS_WAITS.iter().any(|part| memchr::memmem::find(name, part.as_bytes()).is_some()))?;
        Some((fork, fork.others().min_by_key(|it| it.site.time.abs_diff(fork.site.time))?))
    }

    fn leads_to_a_hook(&self, blocked: &Site, fork: &Site, space: &Space) -> bool {
        let (function, registering) = (|frame| hook_paths::function_of(frame, space), self.paths.functions(space));
        // What the child was already inside at the fork, such as `main` or an interpreter's loop, shows nothing.
        let general: HashSet<_> = fork.stack.iter().filter_map(function).collect();
        let mut near = blocked.stack.iter().take(LOCK_DEPTH);
        near.clone().filter_map(function).any(|it| registering.contains(&it) && !general.contains(&it))
            // The registering function may have been inlined into the one that the child is in.
            || near.find_map(|frame| calls_under_lock(frame, space.binary_of(frame)?)).is_some_and(|mut calls| {
                calls.any(|call| registering.contains(&call))
            })
    }
}

fn read_word(space: &Space, at: Address) -> Option<u32> {
    let mut word = [0; 4];
    space.target.read(at, &mut word).then(|| u32::from_le_bytes(word))
}

/// The functions that a frame's code calls from there until it unlocks a mutex, if its file ever does.
fn calls_under_lock<'a>(frame: &Frame, binary: &'a Binary) -> Option<impl Iterator<Item = (u32, u64)> + use<'a>> {
    let unlock = binary.import_slot("pthread_mutex_unlock")?;
    // A frame's address is that of the last byte of its call.
    let rest = frame.address + 1..binary.function_around(frame.address)?.end;
    let calls = arch::destinations(binary.code(&rest), rest.start);
    Some(calls.take_while(move |&to| binary.slot_behind(to) != Some(unlock)).filter_map(|to| match to {
        Destination::Direct(function) => Some((binary.module.id, function)),
        Destination::Through(_) => None,
    }))
}
