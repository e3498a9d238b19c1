//! Reads a run's events, and passes on those that a timeline shows.

use std::sync::Arc;

use super::Timeline;
use super::drawing::Drawing;
use super::stack_tests::StackTests;
use crate::detector::trace::{
    Audit, Event, FramesEvent, FramesObservation, Image, ListEvent, ListId, Moment, Names, Notice, Observation, Part,
    Site, Survey,
};

pub struct TimelineBuilder {
    entries: Drawing,
    /// Unwind tables are drawn for a JIT that tells debuggers nothing. Otherwise they would show each module twice.
    tables: Option<Drawing>,
    /// Without it, each event's site names its test.
    stack_tests: Option<StackTests>,
}

impl TimelineBuilder {
    /// It keeps the first `limit` entries.
    pub fn new(limit: usize) -> Self {
        let (entries, tables) = (Drawing::new(limit, false), Some(Drawing::new(limit, true)));
        Self { entries, tables, stack_tests: None }
    }

    /// For events that name no tests: those of a version 1 trace, and of a stress run whose harness reports nothing.
    pub fn take_tests_from_stacks(&mut self) {
        self.stack_tests = Some(StackTests::default());
    }

    pub fn observe(&mut self, event: &Event, names: &mut dyn Names) {
        match event {
            Event::List(event) => {
                match &event.what {
                    Observation::Hook { notice: Notice::Register { .. } | Notice::Unregister { .. }, .. } => {
                        self.tables = None;
                    }
                    Observation::Found(survey) if !survey.entries.is_empty() => self.tables = None,
                    _ => {}
                }
                let call = draw_list(&mut self.entries, event);
                if let Some(site) = call.filter(|_| !self.entries.is_full())
                    && let Some(test) = self.test_at(site, names)
                {
                    self.entries.extend_band(test, site);
                }
            }
            Event::Frames(event) => {
                let Some(tables) = &mut self.tables else { return };
                if let Some(site) = draw_frames(tables, event).filter(|_| !tables.is_full())
                    && let Some(test) = self.test_at(site, names)
                    && let Some(tables) = &mut self.tables
                {
                    tables.extend_band(test, site);
                }
            }
            Event::ForkWait(_) | Event::Perf(_) | Event::Dump(_) | Event::Sample(_) | Event::Thread(_) => {}
        }
    }

    fn test_at(&mut self, site: &Site, names: &mut dyn Names) -> Option<Arc<str>> {
        match &mut self.stack_tests {
            Some(tests) => tests.test_at(site, names),
            None => site.test.clone(),
        }
    }

    pub fn finish(self) -> Timeline {
        self.tables.unwrap_or(self.entries).finish()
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
            [held, arrived].into_iter().for_each(|(point, site)| drawing.contend(*point, site));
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
