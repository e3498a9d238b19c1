//! What all the processes of one run share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use nix::unistd::Pid;

use super::breakpoints::Journal;
use super::clock;
use crate::detector::symbolize::{Binaries, Binary};
use crate::detector::target;
use crate::detector::trace::{Event, Manner, Run};

/// Hears of things as they happen, while the thread that did them is still stopped.
pub trait Observer {
    fn event(&mut self, event: Event, binaries: &Binaries);

    /// The program has been found and started.
    fn started(&mut self) {}

    /// jitsan has come to a process that it did not start. No event has come yet.
    fn arrived(&mut self, _command: &[String]) {}

    /// The process that jitsan has attached to runs again, and is being watched.
    fn attached(&mut self, _process: Pid) {}

    /// One thread has made another, in its own process or in a new one.
    fn birth(&mut self, _parent: u32, _child: u32) {}
}

/// An observer for a run whose events are of no interest.
pub struct NoObserver;

impl Observer for NoObserver {
    fn event(&mut self, _: Event, _: &Binaries) {}
}

pub struct Session<'a> {
    pub(super) binaries: &'a mut Binaries,
    /// What has been looked up in each file, by the file's id and the type of the answer.
    symbols: HashMap<(u32, TypeId), Rc<dyn Any>>,
    pub(super) observer: &'a mut dyn Observer,
    ids: u64,
    pub runs_tests: bool,
    /// What protocols share across processes, by its type.
    shared: HashMap<TypeId, Box<dyn Any>>,
    /// It is there if the traps must be taken out even after this process has been killed.
    pub(super) journal: Option<Rc<Journal>>,
    pub run: Run,
}

impl<'a> Session<'a> {
    pub(super) fn new(binaries: &'a mut Binaries, observer: &'a mut dyn Observer, manner: Manner) -> Self {
        let run = Run { manner, ..Run::default() };
        Self {
            binaries,
            symbols: HashMap::new(),
            observer,
            ids: 0,
            runs_tests: false,
            shared: HashMap::new(),
            journal: None,
            run,
        }
    }

    pub fn emit(&mut self, event: Event) {
        clock::stand_still_during(|| self.observer.event(event, self.binaries));
    }

    /// A number that no protocol has had before in this run.
    pub fn new_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    /// What `look_up` finds in a file. It runs once for each file, however many processes load that file.
    pub fn symbols<T: 'static>(&mut self, binary: &Binary, look_up: fn(&Binary) -> T) -> Rc<T> {
        let key = (binary.module.id, TypeId::of::<T>());
        let found = self.symbols.entry(key).or_insert_with(|| Rc::new(look_up(binary)));
        Rc::clone(found).downcast().expect("the key names the value's type")
    }

    /// The one value of this type in the run.
    pub fn shared<T: Default + 'static>(&mut self) -> &mut T {
        let value = self.shared.entry(TypeId::of::<T>()).or_insert_with(|| Box::<T>::default());
        value.downcast_mut().expect("the key names the value's type")
    }

    pub(super) fn note_unreadable(&mut self, process: Pid, why: &io::Error) {
        // There is nothing to miss in a process that has already been killed.
        if let Some(name) = target::program_name(process) {
            self.run.unsearched.insert(format!("{name}: its memory cannot be read: {why}"));
        }
    }
}
