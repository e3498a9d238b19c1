//! The counters of one function's baseline, and the choice of what to optimise.

use std::iter;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use super::background::{self, Job};
use crate::jit::run::caller;

/// The site that counts calls. Those of the loops follow it.
pub const ENTRY: usize = 0;
const NONE: usize = usize::MAX;

pub const SITE_SIZE: u64 = size_of::<Site>() as u64;

/// A site reports after this many visits.
const PERIOD: u64 = 20_000;

/// A function is hot after one period, and this many visits more for each instruction that would have to be compiled.
const VISITS_PER_INSTRUCTION: u64 = 200;

#[derive(Clone, Copy)]
pub enum Tiering {
    InBackground,
    /// The thread that makes a site's visit of this number compiles.
    After(u32),
}

/// What a baseline is like.
pub struct Shape {
    /// In instructions.
    pub size: usize,
    /// For each loop, the site of the loop around it, or the entry.
    pub parents: Vec<usize>,
}

/// A baseline's code knows the first two fields. Its threads may lose each other's counts, which does no harm.
#[repr(C)]
struct Site {
    left: AtomicI64,
    hook: extern "C" fn(&Site) -> u64,
    /// Where a call is to go on, or 0.
    continuation: AtomicU64,
    has_reported: AtomicBool,
    /// Whether it has been optimised, or cannot be.
    is_settled: AtomicBool,
    number: usize,
    parent: Option<usize>,
    heat: Weak<Heat>,
}

/// Optimises the function from one of its sites, and [settles](Heat::settle) that unless it is to be asked again.
type Optimiser = Box<dyn Fn(&Heat, usize) + Send + Sync>;

pub struct Heat {
    sites: Box<[Site]>,
    tiering: Tiering,
    period: u64,
    threshold: u64,
    /// Those that have been reported since anything of the function was last optimised.
    visits: AtomicU64,
    /// The site that is waiting to be optimised.
    wanted: AtomicUsize,
    optimise: Optimiser,
}

/// A site calls this when its count has run out. In the background mode, it may do so from a signal handler.
extern "C" fn report(site: &Site) -> u64 {
    if let Some(heat) = site.heat.upgrade() {
        heat.note(site);
    }
    site.continuation.load(Acquire)
}

impl Heat {
    pub fn new(shape: &Shape, tiering: Tiering, optimise: Optimiser) -> Arc<Self> {
        let (period, threshold) = match tiering {
            Tiering::InBackground => (PERIOD, PERIOD + VISITS_PER_INSTRUCTION * shape.size as u64),
            Tiering::After(visits) => (visits.max(1).into(), 0),
        };
        let heat = Arc::new_cyclic(|heat| {
            let site = |(number, parent)| Site {
                left: AtomicI64::new(period as i64),
                hook: report,
                continuation: 0.into(),
                has_reported: false.into(),
                is_settled: false.into(),
                number,
                parent,
                heat: Weak::clone(heat),
            };
            let sites = iter::once(None).chain(shape.parents.iter().copied().map(Some)).enumerate().map(site).collect();
            Self { sites, tiering, period, threshold, visits: 0.into(), wanted: NONE.into(), optimise }
        });
        if let Tiering::InBackground = tiering {
            background::watch(Arc::downgrade(&heat) as Weak<dyn Job>);
        }
        heat
    }

    /// The address that the baseline is to be linked to.
    pub fn sites(&self) -> u64 {
        self.sites.as_ptr().expose_provenance() as u64
    }

    fn has_had_visits(&self, site: &Site, count: u64) -> bool {
        site.has_reported.load(Relaxed) || site.left.load(Relaxed) <= self.period as i64 - count as i64
    }

    pub fn has_been_called(&self) -> bool {
        self.has_had_visits(&self.sites[ENTRY], 1)
    }

    /// The site to optimise for the sake of `hot`, which is that or one around it.
    ///
    /// The outermost covers the most, but one that has been reached only once may never be again. If the baseline stays
    /// hot all the same, the next one inward has its turn.
    fn choose<'a>(&'a self, hot: &'a Site) -> Option<&'a Site> {
        let around = iter::successors(Some(hot), |site| Some(&self.sites[site.parent?]));
        around.filter(|site| !site.is_settled.load(Relaxed) && self.has_had_visits(site, 2)).last()
    }

    fn note(&self, site: &Site) {
        site.has_reported.store(true, Relaxed);
        let chosen = if site.continuation.load(Relaxed) != 0 {
            // This call leaves for the continuation, and so will each later one. Those could skip the baseline.
            site.left.store(0, Relaxed);
            self.choose(&self.sites[ENTRY])
        } else {
            site.left.store(self.period as i64, Relaxed);
            let is_hot = self.visits.fetch_add(self.period, Relaxed) + self.period >= self.threshold;
            self.choose(site).filter(|_| is_hot)
        };
        let Some(chosen) = chosen else { return };
        let is_first = self.wanted.compare_exchange(NONE, chosen.number, Relaxed, Relaxed).is_ok();
        match self.tiering {
            Tiering::InBackground => background::wake(),
            Tiering::After(_) if is_first => caller::undisturbed(|| self.run()),
            Tiering::After(_) => {}
        }
    }

    /// Ends the requests for a site. A loop's next visit goes on at `continuation`, if there is one.
    pub fn settle(&self, site: usize, continuation: Option<u64>) {
        let site = &self.sites[site];
        site.is_settled.store(true, Relaxed);
        if let Some(continuation) = continuation {
            site.continuation.store(continuation, Release);
            site.has_reported.store(true, Relaxed);
            site.left.store(0, Relaxed);
        }
    }

    /// Forgets all that has been optimised.
    pub fn unsettle(&self) {
        for site in &self.sites {
            site.continuation.store(0, Relaxed);
            site.is_settled.store(false, Relaxed);
        }
    }
}

impl Job for Heat {
    fn urgency(&self) -> Option<u64> {
        (self.wanted.load(Relaxed) != NONE).then(|| self.visits.load(Relaxed) / self.threshold.max(1))
    }

    fn run(&self) {
        (self.optimise)(self, self.wanted.load(Relaxed));
        self.visits.store(0, Relaxed);
        self.wanted.store(NONE, Relaxed);
    }
}
