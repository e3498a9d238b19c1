//! The report as a person reads it.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{Event, Finding, Report, counted, stack};
use crate::check::Severity;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

/// Text that may come from the program, and so must not be able to drive the terminal.
struct Inert<'a>(&'a str);

impl fmt::Display for Inert<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => write!(f, "{}", letter.escape_unicode()),
            _ if letter.is_control() => write!(f, "{}", letter.escape_default()),
            _ => f.write_char(letter),
        })
    }
}

impl Report {
    /// Writes the report with colours. `anstream` takes them out again where they are not wanted.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for (index, root) in self.findings.iter().enumerate().filter(|(_, finding)| finding.follows.is_none()) {
            writeln!(out)?;
            root.write_in_full(out)?;
            for consequence in self.findings.iter().filter(|finding| finding.follows == Some(index)) {
                write!(out, "  {BOLD}leads to{BOLD:#} ")?;
                consequence.write_headline(out)?;
            }
        }
        if !self.findings.is_empty() {
            writeln!(out)?;
        }

        let count = |severity: Severity| self.findings.iter().filter(|finding| finding.severity == severity).count();
        let findings = match (count(Severity::Error), count(Severity::Warning)) {
            (0, 0) => "no findings".to_owned(),
            (errors, warnings) => format!("{}, {}", counted(errors, "error"), counted(warnings, "warning")),
        };
        match (self.registered, self.unregistered) {
            (0, 0) if self.findings.is_empty() => {
                writeln!(out, "{BOLD}jitsan:{BOLD:#} no JIT was seen, so nothing was checked")?;
            }
            (added, removed) => {
                writeln!(out, "{BOLD}jitsan:{BOLD:#} {findings} ({added} registered, {removed} unregistered)")?;
            }
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "  {BOLD}note:{BOLD:#} {}", Inert(note)))
    }
}

impl Finding {
    fn write_headline(&self, out: &mut impl Write) -> io::Result<()> {
        let colour = match self.severity {
            Severity::Error => AnsiColor::Red,
            Severity::Warning => AnsiColor::Yellow,
        };
        let style = colour.on_default().bold();
        let times = if self.count > 1 { format!(" ({} times)", self.count) } else { String::new() };
        writeln!(out, "{style}{}[{}]{style:#}: {}{times}", self.severity, self.rule, Inert(&self.message))
    }

    fn write_in_full(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_headline(out)?;
        if let Some((cause, reason)) = self.cause.zip(self.reason) {
            writeln!(out, "  {BOLD}cause:{BOLD:#} {cause}: {reason}")?;
        }
        let mut shown: Option<(u32, Vec<String>)> = None;
        for event in &self.events {
            writeln!(out, "\n  {BOLD}thread {}{BOLD:#}  {}", event.thread, Inert(&event.title()))?;
            let lines = stack::lines(&event.stack, event.key.is_some());
            if shown.is_some_and(|(thread, above)| thread == event.thread && above == lines) {
                writeln!(out, "      {DIM}(the same stack){DIM:#}")?;
            } else {
                lines.iter().try_for_each(|line| writeln!(out, "      {}", Inert(line)))?;
            }
            shown = Some((event.thread, lines));
        }
        writeln!(out, "\n  {BOLD}effect:{BOLD:#} {}", Inert(&self.effect))?;
        writeln!(out, "  {BOLD}fix:{BOLD:#} {}", self.fix)
    }
}

impl Event {
    fn title(&self) -> String {
        let (verb, remark) = match self.role {
            "load" => ("loads", ""),
            "load-again" => ("loads", "  <- the same key"),
            "late-free" => ("frees its object", "  <- too late"),
            "register" => ("registers", ""),
            "register-next" => ("goes on to register", ""),
            "register-again" => ("registers", "  <- again"),
            "register-over" => ("registers", "  <- over it"),
            "register-elsewhere" => ("registers", "  <- in another descriptor"),
            "unregister" => ("unregisters it", ""),
            "noticed" => ("calls the hook", "  <- first seen here"),
            "held-at-write" => ("writes first_entry, and is held there", ""),
            "held-at-hook" => ("calls the hook, and is held there", ""),
            "write" => ("writes first_entry", "  <- meanwhile"),
            "hook-meanwhile" => ("calls the hook", "  <- meanwhile"),
            _ => ("calls the hook", ""),
        };
        let code = self.code.as_ref().map(|code| format!(" {code}")).unwrap_or_default();
        let key = self.key.as_ref().map(|key| format!(" under key {key}")).unwrap_or_default();
        format!("{verb}{code}{key}{remark}")
    }
}
