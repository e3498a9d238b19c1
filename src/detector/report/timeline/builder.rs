//! Reads a run's events, and passes on those that a timeline shows.

use std::collections::HashMap;
use std::sync::Arc;

use super::drawing::Drawing;
use super::profiles::Profiles;
use super::stack_tests::StackTests;
use super::{Band, Kind, Link, Timeline};
use crate::detector::trace::{
    Audit, Event, FramesEvent, FramesObservation, Image, ListEvent, ListId, Moment, Names, Notice, Observation, Part,
    Site, Survey,
};

/// Tables and perf's names mostly repeat the entries, so each get only this part of the limit.
const MINOR_SHARE: usize = 5;

pub struct TimelineBuilder {
    entries: Drawing,
    tables: Drawing,
    profiles: Profiles,
    bands: Vec<Band>,
    /// The index of each thread's latest band.
    latest_band: HashMap<u32, usize>,
    /// Without it, each event's site names its test.
    stack_tests: Option<StackTests>,
}

impl TimelineBuilder {
    /// It keeps the first `limit` entries.
    pub fn new(limit: usize) -> Self {
        Self {
            entries: Drawing::new(Kind::Entry, limit),
            tables: Drawing::new(Kind::Table, limit.div_ceil(MINOR_SHARE)),
            profiles: Profiles::new(limit.div_ceil(MINOR_SHARE)),
            bands: Vec::new(),
            latest_band: HashMap::new(),
            stack_tests: None,
        }
    }

    /// For events that name no tests: those of a version 1 trace, and of a stress run whose harness reports nothing.
    pub fn take_tests_from_stacks(&mut self) {
        self.stack_tests = Some(StackTests::default());
    }

    pub fn observe(&mut self, event: &Event, names: &mut dyn Names) {
        let (call, is_drawn) = match event {
            Event::List(event) => (draw_list(&mut self.entries, event), !self.entries.is_full()),
            Event::Frames(event) => (draw_frames(&mut self.tables, event), !self.tables.is_full()),
            Event::Perf(event) => return self.profiles.observe_map(event),
            Event::Dump(event) => return self.profiles.observe_dump(event),
            Event::Sample(event) => return self.profiles.observe_sample(event),
            Event::ForkWait(_) | Event::Thread(_) => return,
        };
        let Some(site) = call else { return };
        self.profiles.reach(site.time);
        if is_drawn && let Some(test) = self.test_at(site, names) {
            self.extend_band(test, site);
        }
    }

    fn test_at(&mut self, site: &Site, names: &mut dyn Names) -> Option<Arc<str>> {
        match &mut self.stack_tests {
            Some(tests) => tests.test_at(site, names),
            None => site.test.clone(),
        }
    }

    fn extend_band(&mut self, name: Arc<str>, site: &Site) {
        let latest = self.latest_band.get(&site.thread).map(|&index| &mut self.bands[index]);
        match latest.filter(|band| band.name == name) {
            Some(band) => band.end = site.time,
            None => {
                self.latest_band.insert(site.thread, self.bands.len());
                self.bands.push(Band { name, thread: site.thread, start: site.time, end: site.time });
            }
        }
    }

    pub fn finish(self) -> Timeline {
        let (mut timeline, tables, names) = (self.entries.finish(), self.tables.finish(), self.profiles.finish());
        let first = timeline.entries.len();
        let moved = |link: &Link| Link { from: first + link.from, to: first + link.to, kind: link.kind };
        timeline.links.extend(tables.links.iter().map(moved));
        timeline.entries.extend(tables.entries.into_iter().chain(names.entries));
        Timeline {
            tests: self.bands,
            end: timeline.end.max(tables.end).max(names.end),
            tables_left_out: tables.left_out,
            undrawn_tables: tables.undrawn,
            names_left_out: names.left_out,
            ..timeline
        }
    }
}

/// Returns the event's site if it is a call of the hook.
fn draw_list<'a>(drawing: &mut Drawing, &ListEvent { list, ref what }: &'a ListEvent) -> Option<&'a Site> {
    match *what {
        Observation::Hook { ref site, ref notice, .. } => {
            match *notice {
                Notice::Register { entry, image: Some(ref image), key, .. } => {
                    drawing.register(list, entry, image, key, site);
                }
                Notice::Register { image: None, .. } => drawing.register_blank(site),
                Notice::Unregister { entry, .. } => drawing.unregister(list, entry, site),
                Notice::Nothing | Notice::Invalid { .. } => drawing.note_call(site, None),
            }
            return Some(site);
        }
        Observation::Found(Survey { ref site, entries: ref found, .. })
        | Observation::Settled { ref site, joined: ref found, .. } => {
            found.iter().rev().for_each(|found| drawing.register(list, found.entry, &found.image, None, site));
        }
        Observation::Forked { parent, .. } => drawing.fork(parent, list),
        Observation::Audit(Audit { moment: Moment::Birth, .. }) => drawing.tear(list),
        Observation::Released { key } => drawing.registry(list).release(key),
        Observation::Freed { entry, part: Part::Code | Part::Image, .. } => drawing.registry(list).mark_dead(entry),
        Observation::Met { ref held, ref arrived } => {
            for (point, site) in [held, arrived] {
                drawing.contend(*point, site);
            }
        }
        Observation::Closed => drawing.close(list),
        _ => {}
    }
    None
}

/// Returns the event's site if it registers or deregisters a table.
fn draw_frames<'a>(drawing: &mut Drawing, FramesEvent { unwinder, what }: &'a FramesEvent) -> Option<&'a Site> {
    let list = ListId(unwinder.0);
    match what {
        FramesObservation::Registered { site, table } => {
            if table.is_empty {
                drawing.register_blank(site);
            } else {
                let functions = vec![format!("the unwind table at {}", table.start)];
                let image = Image { code: table.code.clone(), functions, ..Image::default() };
                drawing.register(list, table.start, &Arc::new(image), None, site);
            }
            return Some(site);
        }
        FramesObservation::Withdrawn { site, start, .. } => {
            drawing.unregister(list, *start, site);
            return Some(site);
        }
        FramesObservation::Forked { parent, .. } => drawing.fork(ListId(parent.0), list),
        FramesObservation::Closed { .. } => drawing.close(list),
        _ => {}
    }
    None
}
