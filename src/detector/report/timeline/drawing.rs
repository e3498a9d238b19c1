//! Turns registrations and unregistrations into bars, and counts those that get none.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::registry::{Listed, Registry};
use super::{BEFORE_ATTACH, Contender, Kind, Life, Link, Timeline};
use crate::detector::trace::{Address, Image, ListId, ListenerKey, Point, Site};

/// The timeline of the debuggers' lists, or that of the unwinders, each of which counts as a list here.
#[derive(Default)]
pub(super) struct Drawing {
    timeline: Timeline,
    kind: Kind,
    limit: usize,
    /// A forked child shares its parent's registry until one of them changes it.
    registries: HashMap<ListId, Rc<Registry>>,
    /// The lists that a fork copied in the middle of a change, which the checker does not judge.
    torn: HashSet<ListId>,
    /// The bar that each thread's latest call began or ended.
    latest_bar: HashMap<u32, Option<usize>>,
    /// The time of each thread's store in a race, until the thread's next call says which entry it was for.
    stores: HashMap<u32, u64>,
}

impl Drawing {
    pub fn new(kind: Kind, limit: usize) -> Self {
        Self { kind, limit, ..Self::default() }
    }

    pub fn registry(&mut self, list: ListId) -> &mut Registry {
        Rc::make_mut(self.registries.entry(list).or_default())
    }

    pub fn fork(&mut self, parent: ListId, child: ListId) {
        self.registries.insert(child, self.registries.get(&parent).cloned().unwrap_or_default());
        if self.torn.contains(&parent) {
            self.tear(child);
        }
    }

    pub fn tear(&mut self, list: ListId) {
        self.torn.insert(list);
    }

    pub fn close(&mut self, list: ListId) {
        self.registries.remove(&list);
        self.torn.remove(&list);
    }

    pub fn register(
        &mut self,
        list: ListId,
        entry: Address,
        image: &Arc<Image>,
        key: Option<ListenerKey>,
        site: &Site,
    ) {
        // A list holds an entry once, but an unwinder holds a table as many times as it was registered.
        if self.kind == Kind::Entry
            && let Some(Listed { bar: Some(bar), .. }) =
                self.registry(list).remove(entry).filter(|old| old.home == list)
        {
            self.end_bar(bar, site).replaced = true;
        }
        let bar = Some(self.timeline.entries.len()).filter(|&count| count < self.limit);
        let listed = Listed { bar, home: list, image: Arc::clone(image), key, is_dead: false };
        match bar {
            Some(to) => {
                self.timeline.entries.push(life(self.kind, entry, &listed, site));
                if !self.torn.contains(&list) {
                    let clashes = self.registry(list).clashes(&listed);
                    self.timeline.links.extend(clashes.map(|(from, kind)| Link { from, to, kind }));
                }
            }
            None if site.thread == BEFORE_ATTACH => self.timeline.undrawn.before_attach += 1,
            None => self.timeline.left_out += 1,
        }
        self.registry(list).insert(entry, listed);
        self.note_call(site, bar);
    }

    /// Counts a registration that has nothing to draw.
    pub fn register_blank(&mut self, site: &Site) {
        self.timeline.undrawn.blank += 1;
        self.note_call(site, None);
    }

    pub fn unregister(&mut self, list: ListId, entry: Address, site: &Site) {
        let listed = self.registry(list).withdraw(entry);
        let undrawn = &mut self.timeline.undrawn;
        match listed {
            Some(Listed { home, .. }) if home != list => undrawn.of_inherited += 1,
            Some(Listed { bar: Some(bar), .. }) => _ = self.end_bar(bar, site),
            Some(_) => undrawn.of_left_out += 1,
            // A torn list may have inherited an entry that its parent had yet to announce.
            None if self.torn.contains(&list) => undrawn.of_inherited += 1,
            None => undrawn.of_unknown += 1,
        }
        self.note_call(site, listed.and_then(|listed| listed.bar));
    }

    fn end_bar(&mut self, bar: usize, site: &Site) -> &mut Life {
        let life = &mut self.timeline.entries[bar];
        (life.end, life.ended_by) = (Some(site.time), Some(site.thread));
        life
    }

    /// Notes a call of the hook or of an unwinder, and the bar that it was about.
    pub fn note_call(&mut self, site: &Site, bar: Option<usize>) {
        self.timeline.end = self.timeline.end.max(site.time);
        self.latest_bar.insert(site.thread, bar);
        if let Some(time) = self.stores.remove(&site.thread) {
            self.add_contender(site.thread, time);
        }
    }

    /// Notes one of the two events of a race. A store comes before its thread's call of the hook.
    pub fn contend(&mut self, point: Point, site: &Site) {
        match point {
            Point::Hook => self.add_contender(site.thread, site.time),
            Point::Write => _ = self.stores.entry(site.thread).or_insert(site.time),
        }
    }

    fn add_contender(&mut self, thread: u32, time: u64) {
        if let Some(&Some(entry)) = self.latest_bar.get(&thread)
            && self.timeline.contenders.len() < self.limit
        {
            self.timeline.contenders.push(Contender { thread, time, entry });
        }
    }

    /// Whether an entry has been left out, so that the drawing has stopped.
    pub fn is_full(&self) -> bool {
        self.timeline.left_out > 0
    }

    pub fn finish(self) -> Timeline {
        self.timeline
    }
}

fn life(kind: Kind, entry: Address, Listed { image, key, .. }: &Listed, site: &Site) -> Life {
    Life {
        kind,
        name: image.name(),
        thread: site.thread,
        start: site.time,
        end: None,
        key: key.map(|key| key.key.to_string()),
        ended_by: None,
        replaced: false,
        address: Some(entry.to_string()),
        image: (image.address != Address::NULL).then(|| image.address.to_string()),
        code: image.code.iter().map(|code| [code.start.to_string(), code.end.to_string()]).collect(),
        functions: if image.function_count > 1 { image.functions.clone() } else { Vec::new() },
    }
}
