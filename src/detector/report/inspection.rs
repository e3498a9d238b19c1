//! The report of `inspect`: that of a run, and the entries that were listed.

use std::io::{self, Write};
use std::ops::Range;

use serde::Serialize;

use super::run::Report;
use super::styles::BOLD;
use super::words::{Inert, counted};
use crate::detector::trace::{Address, Damage, Event, Format, FoundEntry, ListEvent, Observation};

/// Addresses are in hexadecimal, since JSON's numbers do not hold 64 bits everywhere.
#[derive(Serialize)]
struct Span {
    start: String,
    end: String,
}

impl From<&Range<Address>> for Span {
    fn from(range: &Range<Address>) -> Self {
        Self { start: range.start.to_string(), end: range.end.to_string() }
    }
}

#[derive(Serialize)]
struct ListedEntry {
    /// The file that has its list's descriptor.
    list: String,
    entry: String,
    image: Span,
    format: Format,
    damage: Option<Damage>,
    functions: Vec<String>,
    /// The code of each function, if the image says where they are.
    function_ranges: Vec<Span>,
    ranges: Vec<Span>,
}

/// Collects the entries from the events of an inspection.
#[derive(Default, Serialize)]
pub struct Listing {
    entries: Vec<ListedEntry>,
    #[serde(skip)]
    list: String,
}

#[derive(Serialize)]
pub struct Inspection<'a> {
    #[serde(flatten)]
    pub report: &'a Report,
    #[serde(flatten)]
    pub listing: &'a Listing,
}

impl Listing {
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::List(ListEvent { what: Observation::Opened { owner, .. }, .. }) => self.list = owner.name(),
            Event::List(ListEvent { what: Observation::Found(survey), .. }) => {
                self.entries.extend(survey.entries.iter().map(|found| ListedEntry::new(&self.list, found)));
            }
            _ => {}
        }
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        for list in self.entries.chunk_by(|one, next| one.list == next.list) {
            let count = if list.len() == 1 { "1 entry".to_owned() } else { format!("{} entries", list.len()) };
            writeln!(out, "{BOLD}the list in {}{BOLD:#} has {count}, the newest first", Inert(&list[0].list))?;
            list.iter().try_for_each(|entry| entry.write_text(out))?;
        }
        Ok(())
    }
}

impl ListedEntry {
    fn new(list: &str, FoundEntry { entry, image, damage, functions, .. }: &FoundEntry) -> Self {
        let names = Vec::from_iter(functions.iter().map(|function| function.name.clone()));
        Self {
            list: list.to_owned(),
            entry: entry.to_string(),
            image: Span::from(&image.span()),
            format: image.format,
            damage: *damage,
            functions: if names.is_empty() { image.functions.clone() } else { names },
            function_ranges: functions.iter().map(|function| (&function.code).into()).collect(),
            ranges: image.code.iter().map(Span::from).collect(),
        }
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let state = match self.damage {
            Some(Damage::CodeUnmapped) => "  <- its code is unmapped",
            Some(Damage::ImageUnmapped) => "  <- its image is unmapped",
            Some(_) => "  <- its image has been freed",
            None if self.format == Format::Unknown => "  <- its image is not ELF",
            None => "",
        };
        let functions = counted(self.functions.len(), "function");
        writeln!(out, "  entry {}, image {}, {functions}{state}", self.entry, self.image.start)?;
        if self.function_ranges.is_empty() {
            let names = self.functions.join(", ");
            return self
                .ranges
                .iter()
                .try_for_each(|it| writeln!(out, "      {}-{}  {}", it.start, it.end, Inert(&names)));
        }
        let mut functions = self.functions.iter().zip(&self.function_ranges);
        functions.try_for_each(|(name, Span { start, end })| writeln!(out, "      {start}-{end}  {}", Inert(name)))
    }
}
