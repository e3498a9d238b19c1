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
use crate::detector::trace::{Address, BlindSpot, Manner};
use crate::detector::watch::breakpoints::Owner;
use crate::detector::watch::filters::FreeFunctions;
use crate::detector::watch::harness::HarnessSymbols;
use crate::detector::watch::loader::{Library, LoadedModule, LoaderEvent, RuntimeSymbols};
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
                    match self.space.target.mapped_files(tid) {
                        Ok(mappings) => self.load_mapped(tid, &mappings, session),
                        Err(why) => session.note_unreadable(self.space.process, &why),
                    }
                }
            }
            // Not every dynamic linker has an `r_debug`.
            None => self.rescan(tid, session),
        }
        self.install_filters(tid, session);
    }

    /// Has `tid`, which is stopped, map whatever memory the filters need by now.
    pub fn install_filters(&mut self, tid: Pid, session: &mut Session<'_>) {
        if self.space.filters.has_work() {
            let marks = Vec::from_iter(self.protocols.iter().filter_map(|protocol| protocol.path_mark()));
            let remote = self.space.remote(tid);
            self.space.filters.install(remote, &marks, &*self.space.target);
            self.watch_descriptors();
        }
        if let Some(why) = self.space.filters.overflow() {
            session.run.unchecked.within(&self.space).add_because(BlindSpot::Frees, 1, why);
        }
    }

    /// Catches up by the process's mappings.
    pub fn rescan(&mut self, tid: Pid, session: &mut Session<'_>) {
        let Some(mappings) = self.space.target.mapped_files(tid).ok().filter(|mappings| !mappings.is_empty()) else {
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
        self.exits.retain(|at| !module.span.contains(at));
        self.tell_all(session, |protocol, context| protocol.unloaded(&module.span, context));
    }

    /// It fails if the library's name does not lead to it, as for a file in memory or one that has been replaced.
    fn load_named(&mut self, tid: Pid, library: &Library, session: &mut Session<'_>) -> Option<()> {
        if self.space.module_at(library.dynamic).is_some_and(|module| module.bias == library.bias) {
            return Some(());
        }
        let (memory, name) = (&*self.space.target, library.path(&*self.space.target));
        // An undumpable process does not show its root, which is most likely ours.
        let file = memory.open_named(tid, &name).or_else(|_| memory.open_named(Pid::this(), &name)).ok()?;
        let path = target::path_of(&file).ok()?;
        let binary = session.binaries.open(&file, &path, &name).ok()??;
        let start = binary.span().start;
        let bytes = binary.bytes_at(start)?;
        let is_loaded = memory.holds(Address(start).offset(library.bias), &bytes[..bytes.len().min(COMPARED_BYTES)]);
        is_loaded.then(|| self.load(binary, library.bias, false, session))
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
                        self.load(binary, bias, executable.as_ref() == Some(path), session);
                    }
                }
                Ok(None) => {}
                // `ldd` has the 32-bit dynamic linker look at each file. If that goes on to run one, the last look shows it.
                Err(_) if executable.as_ref() == Some(path) && is_dynamic_linker(path) => self.is_foreign_linker = true,
                Err(why) => note_unsearched(path, &why, session),
            }
        }
    }

    fn load(&mut self, binary: Arc<Binary>, bias: u64, is_executable: bool, session: &mut Session<'_>) {
        let symbols = session.symbols(&binary, RuntimeSymbols::of);
        let Some(module) = LoadedModule::new(binary, bias, is_executable, symbols.is_c_library).map(Rc::new) else {
            return;
        };
        // These were mapped by the program itself, which tells nobody when it unmaps them.
        self.space.modules_in(&module.span).iter().for_each(|old| self.unload(old, session));
        session.run.loaded.insert(module.binary.module.name());

        self.space.add_module(&module);
        if session.run.manner == Manner::Started {
            let functions = session.symbols(&module.binary, FreeFunctions::of);
            self.space.filters.loaded(&module, functions);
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
            self.is_write_refused |= why.kind() == io::ErrorKind::PermissionDenied;
            note_unsearched(&module.binary.module.path, &why, session);
        }

        self.execs.extend(symbols.execve.map(|execve| module.at(execve)));
        self.watch_execs();
        self.watch_for_tracers(&module, &symbols);
    }

    /// Without these breakpoints, a debugger inside the program fails as it does under any other tracer.
    fn watch_for_tracers(&mut self, module: &LoadedModule, symbols: &RuntimeSymbols) {
        if let Some(ptrace) = symbols.ptrace {
            let _ = self.space.plant(module.at(ptrace), Owner::Ptrace);
        }
        for &function in &symbols.leak_checks {
            self.has_leak_sanitizer = true;
            let _ = self.space.plant(module.at(function), Owner::LeakCheck);
        }
        self.exits.extend(symbols.exit.map(|exit| module.at(exit)));
        for exit in self.exits.extract_if(.., |_| self.has_leak_sanitizer) {
            let _ = self.space.plant(exit, Owner::Exit);
        }
    }
}

fn is_dynamic_linker(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"))
}

fn note_unsearched(path: &Path, why: &io::Error, session: &mut Session<'_>) {
    session.run.unsearched.insert(format!("{}: {why}", path.display()));
}
