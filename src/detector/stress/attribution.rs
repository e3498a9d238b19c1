//! Says which test each event belongs to, from the harness's own reports. Under `stress`, the watcher names no test.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::follower::OutputReader;
use super::harness::Harness;
use super::output::Output;
use crate::detector::trace::Event;

/// It must hear of each event while that event's thread is still stopped.
pub struct Attribution {
    output: Output,
    follower: OutputReader,
    /// The test that each thread was born in.
    owners: HashMap<u32, usize>,
}

impl Attribution {
    pub fn new(harness: &'static dyn Harness, folder: &Path) -> io::Result<Self> {
        Ok(Self {
            output: Output::open(folder)?,
            follower: OutputReader::open(harness, folder)?,
            owners: HashMap::new(),
        })
    }

    /// The test that a thread was born in, while that lasts. A log that cannot be read leaves events without one.
    fn owner(&mut self, thread: u32) -> Option<usize> {
        self.follower.catch_up(&self.output).ok()?;
        self.owners.get(&thread).copied().filter(|test| self.follower.progress.running.contains(test))
    }

    /// libtest announces a test just before it makes that test's thread.
    pub fn birth(&mut self, parent: u32, child: u32) {
        let owner = self.owner(parent).or(self.follower.progress.running.last().copied());
        self.owners.extend(owner.map(|owner| (child, owner)));
    }

    pub fn attribute(&mut self, event: &mut Event) {
        for site in event.sites() {
            let owner = self.owner(site.thread);
            let only = if let [only] = self.follower.progress.running[..] { Some(only) } else { None };
            site.test = owner.or(only).map(|test| Arc::clone(&self.follower.progress.tests[test].name));
        }
    }
}
