//! Counts the entries that `code-overlap` can say nothing about, because their images are in an unknown format.

use crate::detector::trace::{Address, BlindSpot, Format, Image, UncheckedIn};

/// One that comes and goes while the list holds nothing else can have overlapped nothing, and is not counted.
#[derive(Default)]
pub(super) struct OpaqueEntries {
    count: u64,
    alone: Option<Address>,
}

impl OpaqueEntries {
    pub fn registered(&mut self, entry: Address, image: &Image, list_was_empty: bool) {
        self.count += u64::from(self.alone.take().is_some());
        match image.format {
            Format::Unknown if list_was_empty => self.alone = Some(entry),
            Format::Unknown => self.count += 1,
            Format::Elf | Format::Beam => {}
        }
    }

    pub fn unregistered(&mut self, entry: Address) {
        self.alone.take_if(|alone| *alone == entry);
    }

    pub fn report(&self, unchecked: &mut UncheckedIn<'_>) {
        unchecked.add(BlindSpot::CustomFormat, self.count + u64::from(self.alone.is_some()));
    }
}
