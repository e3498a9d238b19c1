//! Has the images of one list compared with their code.

use super::image;
use super::list::WatchedList;
use super::stacks::bytes_of;
use crate::detector::protocol::description::Description;
use crate::detector::trace::{Address, Format, Image, Observation, Untruth};
use crate::detector::watch::{Context, Session};

impl WatchedList {
    /// Call it after the event of the entry's registration.
    pub fn examine_new(&mut self, entry: Address, image: &Image, context: &mut Context<'_, '_>) {
        if let Some(description) = self.read(entry, image, context) {
            let waits_for_runs = context.session.run.races.watchpoints.may_work();
            let untruths = self.examiner.registered(entry, description, waits_for_runs, context.space);
            self.report(entry, untruths, context.session);
        }
    }

    /// The same for an entry that was listed before jitsan came. `frames` are those that threads have in JIT code.
    pub fn examine_found(&mut self, entry: Address, image: &Image, frames: &[Address], context: &mut Context<'_, '_>) {
        if let Some(description) = self.read(entry, image, context) {
            let untruths = self.examiner.found(entry, description, frames, context.space);
            self.report(entry, untruths, context.session);
        }
    }

    /// A thread is entering this function.
    pub fn examine_running(&mut self, function: Address, context: &mut Context<'_, '_>) {
        if let Some((entry, untruth)) = self.examiner.runs(function, context.space) {
            self.emit(context.session, Observation::Untrue { entry, untruth });
        }
    }

    /// Call it before the event of the entry's withdrawal.
    pub fn examine_withdrawn(&mut self, entry: Address, context: &mut Context<'_, '_>) {
        let untruths = self.examiner.withdrawn(entry, context.space);
        self.report(entry, untruths, context.session);
    }

    pub fn examine_all(&mut self, context: &mut Context<'_, '_>) {
        let ending = self.ending.take();
        for (entry, untruth) in self.examiner.last_look(context.space) {
            self.emit(context.session, Observation::Untrue { entry, untruth });
        }
        self.ending = ending;
    }

    fn read(&mut self, entry: Address, image: &Image, context: &mut Context<'_, '_>) -> Option<Description> {
        let bytes = bytes_of(Some(image).filter(|image| image.format == Format::Elf)?, &*context.space.target)?;
        let description = image::describe(&bytes, image);
        if description.named != image.code {
            self.emit(context.session, Observation::Names { entry, code: description.named.clone() });
        }
        Some(description)
    }

    fn report(&mut self, entry: Address, untruths: Vec<Untruth>, session: &mut Session<'_>) {
        for untruth in untruths {
            self.emit(session, Observation::Untrue { entry, untruth });
        }
    }
}
