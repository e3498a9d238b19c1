//! What all the processes of one run share.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::Pid;

use super::Observer;
use super::interface::Interface;
use crate::detector::symbolize::{Binaries, Binary};
use crate::detector::target::{self, Mapping};
use crate::detector::trace::{Event, ListEvent, ListId, Observation, Run};

pub struct Session<'a> {
    binaries: &'a mut Binaries,
    interfaces: HashMap<u32, Rc<Interface>>,
    pub observer: &'a mut dyn Observer,
    pub runs_tests: bool,
    lists: u64,
    pub run: Run,
}

impl<'a> Session<'a> {
    pub fn new(binaries: &'a mut Binaries, observer: &'a mut dyn Observer, runs_tests: bool) -> Self {
        Self { binaries, interfaces: HashMap::new(), observer, runs_tests, lists: 0, run: Run::default() }
    }

    pub fn emit(&mut self, list: ListId, what: Observation) {
        self.observer.event(Event::List(ListEvent { list, what }), self.binaries);
    }

    pub fn new_list(&mut self) -> ListId {
        self.lists += 1;
        ListId(self.lists)
    }

    pub fn note_unreadable(&mut self, process: Pid, why: &io::Error) {
        // There is nothing to miss in a process that has already been killed.
        if let Some(name) = target::program_name(process) {
            self.run.unsearched.insert(format!("{name}: its memory cannot be read: {why}"));
        }
    }

    /// The file behind a mapping and its symbols, or `None` if it is not ELF, like a JIT's own code file.
    pub fn load(&mut self, file: File, mapping: &Mapping) -> io::Result<Option<(Arc<Binary>, Rc<Interface>)>> {
        let Some(binary) = self.binaries.open(file, &mapping.path)? else { return Ok(None) };
        let interface = self.interfaces.entry(binary.module.id).or_insert_with(|| Rc::new(Interface::of(&binary)));
        if !interface.hooks.is_empty() {
            self.run.with_hook.insert(binary.module.name());
        }
        self.run.loaded.insert(binary.module.name());
        Ok(Some((binary, Rc::clone(interface))))
    }
}
