//! One address space with its protocols. It tells them all of what happens to the space as a whole.

use std::io;
use std::rc::Rc;

use nix::unistd::Pid;

use super::breakpoints::Role;
use super::frees::FreeFunctions;
use super::module::LoadedModule;
use super::protocol::{Context, Departure, Protocol, Stopped};
use super::runtime::{self, LoaderState, RuntimeSymbols};
use super::session::Session;
use super::space::Space;
use crate::detector::target::{LiveProcess, Mapping};
use crate::detector::trace::Address;

pub struct Program {
    pub space: Space,
    protocols: Vec<Box<dyn Protocol>>,
}

impl Program {
    /// The program of a process that has just called `exec`.
    pub fn new(process: Pid, protocols: Vec<Box<dyn Protocol>>, session: &mut Session<'_>) -> io::Result<Self> {
        let mut program = Self { space: Space::new(process, Box::new(LiveProcess::new(process)?)), protocols };
        program.rescan(process, session);
        Ok(program)
    }

    /// The copy that `forker` has just made for `child`.
    pub fn fork(&mut self, forker: Option<&Stopped<'_>>, child: Pid, session: &mut Session<'_>) -> Self {
        // It has our breakpoints whether or not we can look into it, so it needs a space in any case.
        let target = LiveProcess::new(child).unwrap_or_else(|why| {
            session.note_unreadable(child, &why);
            LiveProcess::closed()
        });
        let mut space = self.space.fork(child, Box::new(target));
        let protocols = self.protocols.iter_mut().enumerate();
        let protocols =
            protocols.map(|(index, it)| it.fork(forker, &mut Context { space: &mut space, session, index }));
        Self { protocols: protocols.collect(), space }
    }

    /// Lets the protocol at `index` in the list work.
    pub fn tell(
        &mut self,
        index: usize,
        session: &mut Session<'_>,
        work: impl FnOnce(&mut dyn Protocol, &mut Context<'_, '_>),
    ) {
        work(self.protocols[index].as_mut(), &mut Context { space: &mut self.space, session, index });
    }

    pub fn tell_all(
        &mut self,
        session: &mut Session<'_>,
        mut work: impl FnMut(&mut dyn Protocol, &mut Context<'_, '_>),
    ) {
        (0..self.protocols.len()).for_each(|index| self.tell(index, session, &mut work));
    }

    /// Thread `tid` has stopped at the dynamic linker's hook.
    pub fn loader_called(&mut self, tid: Pid, r_debug: Option<Address>, session: &mut Session<'_>) {
        match LoaderState::read(&*self.space.target, r_debug) {
            LoaderState::Adding => {}
            LoaderState::Deleting => self.tell_all(session, |protocol, context| protocol.before_unloading(context)),
            LoaderState::Consistent => self.rescan(tid, session),
        }
    }

    /// Catches up with the files that have been loaded and unloaded.
    fn rescan(&mut self, tid: Pid, session: &mut Session<'_>) {
        let Some(mappings) = self.space.target.mappings(tid).ok().filter(|mappings| !mappings.is_empty()) else {
            return;
        };
        for gone in self.space.remove_unmapped(&mappings) {
            self.tell_all(session, |protocol, context| protocol.unloaded(&gone.span, context));
        }
        for mapping in mappings.iter().filter(|mapping| mapping.is_code) {
            if !self.space.has_module_for(mapping)
                && let Err(why) = self.load(tid, mapping, session)
            {
                session.run.unsearched.insert(format!("{}: {why}", mapping.path.display()));
            }
        }
    }

    fn load(&mut self, tid: Pid, mapping: &Mapping, session: &mut Session<'_>) -> io::Result<()> {
        let target = &*self.space.target;
        let Some(binary) = session.open(target.open(tid, mapping)?, &mapping.path)? else { return Ok(()) };
        let is_executable = target.executable(tid).is_some_and(|path| path == mapping.path);
        let Some(module) = LoadedModule::new(binary, mapping, is_executable).map(Rc::new) else { return Ok(()) };
        let symbols = session.symbols(&module.binary, RuntimeSymbols::of);
        session.run.leak_sanitizer |= symbols.has_leak_sanitizer && runtime::leak_checks_are_on(target, tid);

        self.space.add_module(&module);
        self.space.frees.loaded(tid, &module, session.symbols(&module.binary, FreeFunctions::of), &*self.space.target);
        let loader = Role::Loader { r_debug: symbols.r_debug.map(|r_debug| module.at(r_debug)) };
        let mut results = Vec::from_iter(symbols.loader_hook.map(|hook| self.space.plant(module.at(hook), loader)));
        self.tell_all(session, |protocol, context| results.push(protocol.loaded(&module, context)));
        results.into_iter().collect()
    }

    /// The words that are worth a watchpoint, each with the index of the protocol that wants it.
    pub fn words_to_watch(&self) -> impl Iterator<Item = (Address, usize)> {
        let protocols = self.protocols.iter().enumerate();
        protocols.flat_map(|(index, it)| it.words_to_watch(&self.space).into_iter().map(move |word| (word, index)))
    }

    pub fn thread_left(&mut self, thread: u32, how: Departure) {
        self.protocols.iter_mut().for_each(|protocol| protocol.thread_left(thread, how));
        self.space.threads -= 1;
    }

    pub fn close(self, session: &mut Session<'_>) {
        self.protocols.into_iter().for_each(|protocol| protocol.close(session));
    }
}
