//! One self-contained page. All that comes from the program travels as JSON, and the script shows it only as text.

mod evidence;
mod json;
mod legend;
mod section;

use std::io::{self, Write};

use serde::Serialize;

use self::section::Section;
use super::consumers::ConsumerLine;
use super::run::Report;
use super::stress::StressReport;
use super::timeline::Timeline;

/// A page has some 200 bytes for each entry, and a browser must hold them all.
pub const ENTRY_LIMIT: usize = 500_000;

/// The script's modules, each after those that it imports.
const MODULES: [&str; 13] = [
    include_str!("data.js"),
    include_str!("dom.js"),
    include_str!("words.js"),
    include_str!("layout.js"),
    include_str!("viewport.js"),
    include_str!("search.js"),
    include_str!("paint.js"),
    include_str!("labels.js"),
    include_str!("details.js"),
    include_str!("timeline.js"),
    include_str!("controls.js"),
    include_str!("findings.js"),
    include_str!("page.js"),
];

/// Joins the modules into one, since a page that is one file has nothing to import from. So an import must fit on one
/// line, and no two modules may declare the same name.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}

#[derive(Serialize)]
struct Page<'a> {
    command: String,
    summary: String,
    consumers: Vec<ConsumerLine>,
    notes: Vec<String>,
    sections: Vec<Section<'a>>,
}

impl Page<'_> {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (before, after) =
            include_str!("page.html").split_once("{data}").expect("the page has a place for its data");
        out.write_all(before.replace("{style}", include_str!("page.css")).as_bytes())?;
        json::write(self, out)?;
        out.write_all(after.replace("{script}", &script()).as_bytes())
    }
}

/// A command as it would be typed into a shell.
fn quoted(command: &[String]) -> io::Result<String> {
    shlex::Quoter::new().allow_nul(true).join(command.iter().map(String::as_str)).map_err(io::Error::other)
}

impl Report {
    pub fn write_html(&self, command: &[String], timeline: &Timeline, out: &mut dyn Write) -> io::Result<()> {
        let notes = self.incomplete.iter().cloned().chain(self.all_notes()).collect();
        let sections = vec![Section::of_run(&self.findings, timeline, self.suppressed > 0)];
        Page { command: quoted(command)?, summary: self.summary(), consumers: self.consumers().into(), notes, sections }
            .write(out)
    }
}

impl StressReport {
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let failures = self.all_failures().map(|failure| Section::of_failure(failure, self.suppressed > 0));
        let warnings = (!self.warnings.is_empty()).then(|| Section::of_warnings(&self.warnings));
        let sections = failures.chain(warnings).collect();
        Page {
            command: quoted(&self.command)?,
            summary: self.summary(),
            consumers: self.consumers(),
            notes: self.all_notes(),
            sections,
        }
        .write(out)
    }
}
