//! The lives of a run's entries, for drawing. Times are nanoseconds since its first event.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::detector::trace::{
    Address, Event, FramesEvent, FramesObservation, Image, ListEvent, ListId, ListenerKey, Location, Names, Notice,
    Observation, Site,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// In the order of their registration.
    entries: Vec<Life>,
    tests: Vec<Band>,
    links: Vec<Link>,
    end: u64,
    /// How many registrations came after the limit.
    left_out: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Life {
    name: String,
    thread: u32,
    start: u64,
    /// `None` if it was never unregistered.
    end: Option<u64>,
    key: Option<String>,
}

/// From a test's first event on one thread to its last.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Band {
    name: Arc<str>,
    thread: u32,
    start: u64,
    end: u64,
}

/// Entry `to` took the key of entry `from`, or the place of its code, while that was still listed.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Link {
    from: usize,
    to: usize,
    kind: Clash,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Clash {
    Key,
    Code,
}

/// Names the test that a stack is in, for events that have come with no test.
pub type TestFinder = fn(&[Location]) -> Option<&str>;

pub struct TimelineBuilder {
    timeline: Timeline,
    limit: usize,
    test_on: TestFinder,
    /// Unwind tables are drawn for a JIT that tells debuggers nothing. Otherwise they would show each module twice.
    shows_tables: bool,
    listed: HashMap<(ListId, Address), (usize, Arc<Image>)>,
    /// The latest owner of each key, who may have gone since.
    keys: HashMap<(ListId, ListenerKey), usize>,
    /// `(list, start of code, listed entry) -> end of code`.
    code: BTreeMap<(ListId, Address, usize), Address>,
    latest_band: HashMap<u32, usize>,
    tests_by_stack: HashMap<u64, Option<Arc<str>>>,
}

impl TimelineBuilder {
    /// It keeps the first `limit` entries.
    pub fn new(limit: usize, test_on: TestFinder) -> Self {
        let (timeline, listed, keys, code, latest_band, tests_by_stack) = Default::default();
        Self { timeline, limit, test_on, shows_tables: true, listed, keys, code, latest_band, tests_by_stack }
    }

    pub fn observe(&mut self, event: &Event, names: &mut dyn Names) {
        match event {
            Event::List(ListEvent { list, what: Observation::Hook { site, notice, .. } }) => {
                if std::mem::replace(&mut self.shows_tables, false) {
                    *self = Self { shows_tables: false, ..Self::new(self.limit, self.test_on) };
                }
                self.notice(list, site, notice, names);
            }
            Event::Frames(FramesEvent { unwinder, what }) if self.shows_tables => {
                if let Some((site, notice)) = as_notice(what) {
                    self.notice(&ListId(unwinder.0), site, &notice, names);
                }
            }
            _ => {}
        }
    }

    fn notice(&mut self, list: &ListId, site: &Site, notice: &Notice, names: &mut dyn Names) {
        self.timeline.end = self.timeline.end.max(site.time);
        match notice {
            Notice::Register { .. } if self.timeline.entries.len() == self.limit => self.timeline.left_out += 1,
            Notice::Register { entry, image: Some(image), key, .. } => self.register(*list, *entry, image, *key, site),
            Notice::Unregister { entry, .. } => {
                if let Some((index, image)) = self.listed.remove(&(*list, *entry)) {
                    for code in &image.code {
                        self.code.remove(&(*list, code.start, index));
                    }
                    self.timeline.entries[index].end = Some(site.time);
                }
            }
            _ => {}
        }
        if self.timeline.left_out == 0 {
            self.extend_band(site, names);
        }
    }

    fn register(&mut self, list: ListId, entry: Address, image: &Arc<Image>, key: Option<ListenerKey>, site: &Site) {
        let Timeline { entries, links, .. } = &mut self.timeline;
        let (to, is_listed) = (entries.len(), |&index: &usize| entries[index].end.is_none());
        let same_key = key.and_then(|key| self.keys.insert((list, key), to)).filter(is_listed);
        let under = image.code.iter().find_map(|code| {
            let (&(other, _, owner), &end) = self.code.range(..(list, code.end, 0)).next_back()?;
            (other == list && end > code.start).then_some(owner)
        });
        self.code.extend(image.code.iter().map(|code| ((list, code.start, to), code.end)));
        let clashes = [(same_key, Clash::Key), (under, Clash::Code)];
        links.extend(clashes.into_iter().filter_map(|(from, kind)| Some(Link { from: from?, to, kind })));
        let key = key.map(|key| key.key.to_string());
        entries.push(Life { name: image.name(), thread: site.thread, start: site.time, end: None, key });
        self.listed.insert((list, entry), (to, Arc::clone(image)));
    }

    fn extend_band(&mut self, site: &Site, names: &mut dyn Names) {
        let by_stack = || {
            let known = self.tests_by_stack.entry(site.stack.id);
            known.or_insert_with(|| (self.test_on)(&names.stack(&site.stack)).map(Arc::from)).clone()
        };
        let Some(name) = site.test.clone().or_else(by_stack) else { return };
        let bands = &mut self.timeline.tests;
        match self.latest_band.get(&site.thread).map(|&index| &mut bands[index]).filter(|band| band.name == name) {
            Some(band) => band.end = site.time,
            None => {
                self.latest_band.insert(site.thread, bands.len());
                bands.push(Band { name, thread: site.thread, start: site.time, end: site.time });
            }
        }
    }

    pub fn finish(self) -> Timeline {
        self.timeline
    }
}

/// A call of an unwinder, as the call of the hook that is drawn in the same way.
fn as_notice(what: &FramesObservation) -> Option<(&Site, Notice)> {
    match what {
        FramesObservation::Registered { site, table } => {
            let functions = vec![format!("the unwind table at {}", table.start)];
            let image = Image { code: table.code.clone(), functions, ..Image::default() };
            Some((site, Notice::Register { entry: table.start, image: Some(Arc::new(image)), key: None, origin: None }))
        }
        FramesObservation::Withdrawn { site, start, .. } => {
            Some((site, Notice::Unregister { entry: *start, damage: None }))
        }
        _ => None,
    }
}
