//! Keeps a program's modules in step with the files that it loads and unloads.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::Pid;

use super::Program;
use crate::detector::symbolize::Binary;
use crate::detector::target::{self, Mapping};
use crate::detector::trace::{Address, Manner};
use crate::detector::watch::breakpoints::Owner;
use crate::detector::watch::filters::FreeFunctions;
use crate::detector::watch::harness::HarnessSymbols;
use crate::detector::watch::loader::{self, Library, LoadedModule, LoaderEvent, RuntimeSymbols};
use crate::detector::watch::session::Session;

/// A file is taken for the one that is loaded if it starts with the same bytes. They hold its layout and its build id.
const COMPARED_BYTES: usize = 1024;

impl Program {
    /// Thread `tid` has stopped at the dynamic linker's hook.
    pub fn loader_called(&mut self, tid: Pid, r_debug: Option<Address>, session: &mut Session<'_>) {
        match r_debug.and_then(|r_debug| self.link_maps.hook_called(&*self.space.target, r_debug)) {
            Some(LoaderEvent::Adding) => {}
            Some(LoaderEvent::Deleting) => {
                self.check_traps(None, session);
                self.tell_all(session, |protocol, context| protocol.before_unloading(context));
            }
            Some(LoaderEvent::Done { added, removed }) => {
                let removed = removed.into_iter().filter_map(|dynamic| self.space.module_at(dynamic).cloned());
                removed.collect::<Vec<_>>().iter().for_each(|module| self.unload(module, session));
                if std::mem::take(&mut self.has_unlisted_modules) {
                    self.rescan(tid, session);
                }
                let unopened = added.iter().filter(|library| self.load_named(tid, library, session).is_none()).count();
                if unopened > 0 {
                    self.load_mapped(tid, &self.space.target.mappings(tid).unwrap_or_default(), session);
                }
            }
            // Not every dynamic linker has an `r_debug`.
            None => self.rescan(tid, session),
        }
    }

    /// Catches up by the process's mappings.
    pub fn rescan(&mut self, tid: Pid, session: &mut Session<'_>) {
        let Some(mappings) = self.space.target.mappings(tid).ok().filter(|mappings| !mappings.is_empty()) else {
            return;
        };
        // Any mapping will do to keep a module: a program may have copied its code onto huge pages.
        let modules = mappings.iter().filter_map(|mapping| self.space.module_at(Address(mapping.start)));
        let mapped: HashSet<_> = modules.map(|module| module.span.start).collect();
        let gone: Vec<_> = self.space.modules().filter(|it| !mapped.contains(&it.span.start)).cloned().collect();
        gone.iter().for_each(|module| self.unload(module, session));
        self.load_mapped(tid, &mappings, session);
    }

    fn unload(&mut self, module: &LoadedModule, session: &mut Session<'_>) {
        self.space.remove_module(module);
        self.execs.retain(|at| !module.span.contains(at));
        self.tell_all(session, |protocol, context| protocol.unloaded(&module.span, context));
    }

    /// It fails if the library's name does not lead to it, as for a file in memory or one that has been replaced.
    fn load_named(&mut self, tid: Pid, library: &Library, session: &mut Session<'_>) -> Option<()> {
        if self.space.module_at(library.dynamic).is_some_and(|module| module.bias == library.bias) {
            return Some(());
        }
        let (memory, name) = (&*self.space.target, library.path(&*self.space.target));
        let file = memory.open_named(tid, &name).ok()?;
        let path = target::path_of(&file).ok()?;
        let binary = session.binaries.open(&file, &path, &name).ok()??;
        let start = binary.span().start;
        let bytes = binary.bytes_at(start)?;
        let is_loaded = memory.holds(Address(start).offset(library.bias), &bytes[..bytes.len().min(COMPARED_BYTES)]);
        is_loaded.then(|| self.load(tid, binary, library.bias, false, session))
    }

    fn load_mapped(&mut self, tid: Pid, mappings: &[Mapping], session: &mut Session<'_>) {
        let executable = self.space.target.executable(tid);
        for mapping in mappings.iter().filter(|mapping| mapping.is_code) {
            if self.space.module_at(Address(mapping.start)).is_some() {
                continue;
            }
            let (file, path) = (self.space.target.open(tid, mapping), &mapping.path);
            // A JIT's own code file is not ELF, and is no binary.
            match file.and_then(|file| session.binaries.open(&file, path, path)) {
                Ok(Some(binary)) => {
                    if let Some(bias) = binary.bias(mapping.start, mapping.offset) {
                        self.load(tid, binary, bias, executable.as_ref() == Some(path), session);
                    }
                }
                Ok(None) => {}
                Err(why) => note_unsearched(path, &why, session),
            }
        }
    }

    fn load(&mut self, tid: Pid, binary: Arc<Binary>, bias: u64, is_executable: bool, session: &mut Session<'_>) {
        let symbols = session.symbols(&binary, RuntimeSymbols::of);
        let Some(module) = LoadedModule::new(binary, bias, is_executable, symbols.is_c_library).map(Rc::new) else {
            return;
        };
        // These were mapped by the program itself, which tells nobody when it unmaps them.
        self.space.modules_in(&module.span).iter().for_each(|old| self.unload(old, session));
        session.run.loaded.insert(module.binary.module.name());
        session.run.leak_sanitizer |=
            symbols.has_leak_sanitizer && loader::leak_checks_are_on(&*self.space.target, tid);

        self.space.add_module(&module);
        if session.run.manner == Manner::Started {
            let functions = session.symbols(&module.binary, FreeFunctions::of);
            self.space.filters.loaded(tid, &module, functions, &*self.space.target);
        } else if symbols.is_c_library {
            self.space.filters.do_without(&module);
        }
        let r_debug = symbols.r_debug.map(|r_debug| module.at(r_debug));
        self.r_debug = r_debug.or(self.r_debug);
        let loader = Owner::Loader { r_debug };
        let mut results = Vec::from_iter(symbols.loader_hook.map(|hook| self.space.plant(module.at(hook), loader)));
        // `stress` hears from the harness itself.
        if !session.runs_tests
            && let Some(at) = self.space.harnesses.loaded(&module, &session.symbols(&module.binary, HarnessSymbols::of))
        {
            // Without this breakpoint, events only lack their tests.
            let _ = self.space.plant(at, Owner::Harness);
        }
        self.tell_all(session, |protocol, context| results.push(protocol.loaded(&module, context)));
        if let Some(why) = results.into_iter().find_map(Result::err) {
            note_unsearched(&module.binary.module.path, &why, session);
        }

        self.execs.extend(symbols.execve.map(|execve| module.at(execve)));
        self.watch_execs();
    }
}

fn note_unsearched(path: &Path, why: &io::Error, session: &mut Session<'_>) {
    session.run.unsearched.insert(format!("{}: {why}", path.display()));
}
