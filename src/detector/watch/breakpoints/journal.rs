//! Where the breakpoints are, in a file that outlives the tracer. If that is killed, its supervisor takes them out.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Pid;

use super::Breakpoints;
use crate::detector::trace::Address;

/// Each process has a line at a multiple of this. The file is sparse.
const PAGE_SIZE: u64 = 1 << 20;

/// A process id, and the code that belongs at each of its breakpoints.
type Line = (i32, Vec<(Address, Vec<u8>)>);

pub struct Journal {
    file: File,
    pages: Cell<u64>,
    free_pages: RefCell<Vec<u64>>,
}

/// One process's place in the journal, which is cleared when this is dropped.
pub struct JournalPage {
    pub journal: Rc<Journal>,
    number: u64,
}

impl Journal {
    pub fn new() -> io::Result<Self> {
        let file = memfd_create("jitsan-breakpoints", MFdFlags::MFD_CLOEXEC)?.into();
        Ok(Self { file, pages: Cell::new(0), free_pages: RefCell::default() })
    }

    pub fn new_page(self: &Rc<Self>) -> JournalPage {
        let number = self.free_pages.borrow_mut().pop().unwrap_or_else(|| self.pages.replace(self.pages.get() + 1));
        JournalPage { journal: Rc::clone(self), number }
    }

    /// The processes that were being traced, each with the breakpoints that it may have.
    pub fn read(&self) -> io::Result<Vec<(Pid, Breakpoints)>> {
        let (mut processes, mut reader) = (Vec::new(), BufReader::new(&self.file));
        for start in (0..self.file.metadata()?.len()).step_by(PAGE_SIZE as usize) {
            let mut line = Vec::new();
            reader.seek(SeekFrom::Start(start)).and_then(|_| reader.read_until(b'\n', &mut line))?;
            let Ok((process, places)) = serde_json::from_slice::<Line>(&line) else { continue };
            let mut breakpoints = Breakpoints::default();
            for (at, code) in places {
                breakpoints.inherit(at, &code);
            }
            processes.push((Pid::from_raw(process), breakpoints));
        }
        Ok(processes)
    }
}

impl JournalPage {
    pub fn save(&self, process: Pid, breakpoints: &Breakpoints) {
        let line = serde_json::json!([process.as_raw(), Vec::from_iter(breakpoints.places())]);
        self.write(&line.to_string());
    }

    /// A failure costs nothing unless the tracer is killed, so it does not end the run.
    fn write(&self, line: &str) {
        let _ = self.journal.file.write_all_at(format!("{line}\n").as_bytes(), self.number * PAGE_SIZE);
    }
}

impl Drop for JournalPage {
    fn drop(&mut self) {
        self.write("");
        self.journal.free_pages.borrow_mut().push(self.number);
    }
}
