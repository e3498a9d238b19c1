//! The stacks of a process's threads, with their JIT frames named. Their serialised form is in JSON reports.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::stack;
use super::styles::BOLD;
use super::words::{Inert, command_line, some_of};
use crate::detector::trace::{EntryMatch, Location, MAX_FRAMES, Names, StackEnd, ThreadEvent};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadStack {
    process: u32,
    command: Vec<String>,
    thread: u32,
    tid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    test: Option<String>,
    stack: Vec<StackFrame>,
    /// The stack may go on past the limit.
    is_cut: bool,
    #[serde(default)]
    end: StackEnd,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct StackFrame {
    #[serde(flatten)]
    location: Location,
    #[serde(skip_serializing_if = "Option::is_none")]
    jit: Option<EntryMatch>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    entries: Vec<String>,
}

impl ThreadStack {
    pub(super) fn new(ThreadEvent { tid, site, outside, end }: &ThreadEvent, names: &mut dyn Names) -> Self {
        let mut stack = Vec::new();
        for (index, frame) in site.stack.iter().enumerate() {
            let (locations, jit, entries) = match outside.iter().find(|&&(place, _)| place == index) {
                Some((_, it)) => (&it.locations[..], it.placement, &it.claims[..]),
                None => (names.frame(frame), None, &[][..]),
            };
            stack.extend(locations.iter().map(|it| StackFrame { location: it.clone(), jit, entries: entries.into() }));
        }
        let (command, test) = (site.command.to_vec(), site.test.as_deref().map(str::to_owned));
        let is_cut = site.stack.len() >= MAX_FRAMES;
        Self { process: site.process, command, thread: site.thread, tid: *tid, test, stack, is_cut, end: *end }
    }
}

impl StackFrame {
    fn line(&self) -> String {
        let remark = match self.jit {
            None => String::new(),
            Some(EntryMatch::Listed) => "  [JIT]".to_owned(),
            Some(EntryMatch::Stale) => "  [JIT]  <- in a stale entry: its code is unmapped".to_owned(),
            Some(EntryMatch::Several) => {
                let count = if self.entries.len() == 2 { "two".to_owned() } else { self.entries.len().to_string() };
                format!("  [JIT]  <- in {count} entries, the newest first: {}", some_of(self.entries.iter()))
            }
            Some(EntryMatch::Unlisted) => "  <- in no entry and no file, so debuggers cannot name it".to_owned(),
        };
        stack::line(&self.location, "??") + &remark
    }
}

/// The threads of one process that have the same stack share one copy of it.
pub(super) fn write(threads: &[ThreadStack], out: &mut dyn Write) -> io::Result<()> {
    let mut threads = Vec::from_iter(threads);
    threads.sort_by_key(|it| (it.process, it.thread));
    for process in threads.chunk_by(|one, next| one.process == next.process) {
        let (id, command) = (process[0].process, command_line(&process[0].command));
        writeln!(out, "\n{BOLD}process {id}{BOLD:#}: {}", Inert(&command))?;
        let mut rest = process.to_vec();
        while let Some(&first) = rest.first() {
            let alike = rest.extract_if(.., |it| (&it.stack, &it.test) == (&first.stack, &first.test));
            let alike = Vec::from_iter(alike.map(|it| format!("thread {} (id {})", it.thread, it.tid)));
            let test = first.test.as_ref().map(|test| format!(" in test {test}")).unwrap_or_default();
            writeln!(out, "\n  {BOLD}{}{BOLD:#}{}", alike.join(", "), Inert(&test))?;
            first.stack.iter().try_for_each(|frame| writeln!(out, "      {}", Inert(&frame.line())))?;
            match first.end {
                _ if first.is_cut => writeln!(out, "      ... only the first {MAX_FRAMES} frames are read")?,
                StackEnd::Outermost => {}
                StackEnd::NoRules => {
                    writeln!(out, "      ... the stack ends here: that frame has no rules, and no frame pointer")?;
                }
                StackEnd::BadRules => {
                    writeln!(out, "      ... the stack ends here: that frame's rules lead to no caller")?
                }
            }
        }
    }
    Ok(())
}
