//! Which descriptor the code of each loaded file uses, and which hook debuggers pair it with.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::symbols::{GdbSymbols, HOOK};
use crate::detector::target::Memory;
use crate::detector::trace::{Address, Module};
use crate::detector::watch::LoadedModule;

#[derive(Clone)]
pub struct LoadedFile {
    module: Rc<LoadedModule>,
    pub symbols: Rc<GdbSymbols>,
    /// The dynamic linker binds a file once, so the answer is kept as soon as there is one.
    bound: Cell<Option<Address>>,
}

impl LoadedFile {
    /// The descriptor that the dynamic linker has bound this file's code to.
    fn bound_descriptor(&self, memory: &dyn Memory) -> Option<Address> {
        let read = || memory.pointer(self.module.at(self.symbols.descriptor_slot?)).filter(|&at| at != Address::NULL);
        self.bound.set(self.bound.get().or_else(read));
        self.bound.get()
    }

    /// The descriptor that the code around one of this file's hooks writes.
    fn descriptor_for(&self, memory: &dyn Memory, hook: Address) -> Option<Address> {
        match self.symbols.descriptor_for(hook.0.wrapping_sub(self.module.bias)) {
            Some(own) if !own.global => Some(self.module.at(own.address)),
            own => self.bound_descriptor(memory).or(own.map(|own| self.module.at(own.address))),
        }
    }

    /// Every descriptor that this file's code can name.
    pub fn descriptors(&self, memory: &dyn Memory) -> impl Iterator<Item = Address> {
        let own = self.symbols.descriptors.iter().map(|symbol| self.module.at(symbol.address));
        self.bound_descriptor(memory).into_iter().chain(own)
    }

    fn has_pair(&self) -> bool {
        !self.symbols.hooks.is_empty() && !self.symbols.descriptors.is_empty()
    }

    fn global_descriptor(&self) -> Option<Address> {
        self.symbols.descriptors.iter().find(|symbol| symbol.global).map(|symbol| self.module.at(symbol.address))
    }

    fn hooks(&self) -> impl Iterator<Item = Address> {
        self.symbols.hooks.iter().map(|hook| self.module.at(hook.address))
    }
}

/// Only the files that have a hook or use a descriptor.
#[derive(Clone, Default)]
pub struct LoadedFiles(Vec<LoadedFile>);

impl LoadedFiles {
    pub fn add(&mut self, module: &Rc<LoadedModule>, symbols: Rc<GdbSymbols>) {
        self.0.push(LoadedFile { module: Rc::clone(module), symbols, bound: Cell::new(None) });
    }

    pub fn remove(&mut self, span: &Range<Address>) {
        self.0.retain(|file| file.module.span != *span);
    }

    pub fn at(&self, address: Address) -> Option<&LoadedFile> {
        self.0.iter().find(|file| file.module.span.contains(&address))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn have_a_hook(&self) -> bool {
        self.0.iter().any(|file| !file.symbols.hooks.is_empty())
    }

    /// The hooks, and the words through which files call them.
    pub fn ways_to_hooks(&self) -> Vec<Address> {
        let slot = |file: &LoadedFile| file.module.binary.import_slot(HOOK).map(|slot| file.module.at(slot));
        self.0.iter().flat_map(|file| file.hooks().chain(slot(file))).collect()
    }

    pub fn has_hook_at(&self, address: Address) -> bool {
        self.at(address).is_some_and(|file| file.hooks().any(|hook| hook == address))
    }

    /// The descriptor that goes with a hook. A file that has none must be using another's.
    pub fn descriptor_for(&self, memory: &dyn Memory, hook: Address) -> Option<Address> {
        let any = || self.0.iter().flat_map(|file| file.descriptors(memory)).next();
        self.at(hook)?.descriptor_for(memory, hook).or_else(any)
    }

    /// The descriptors of all hooks, whether they have been called or not. A compiler drops a static hook whose calls it
    /// has all inlined, so with no hook at all, these are the descriptors that remain.
    pub fn descriptors(&self, memory: &dyn Memory) -> impl Iterator<Item = Address> {
        let paired =
            self.0.iter().flat_map(LoadedFile::hooks).filter_map(move |hook| self.descriptor_for(memory, hook));
        let orphans = self.0.iter().filter(|_| !self.have_a_hook()).flat_map(|file| file.descriptors(memory));
        paired.chain(orphans)
    }

    /// The hook's file, if debuggers would not look for this descriptor when this hook is called.
    pub fn wrong_hook(&self, hook: Address, descriptor: Address) -> Option<Arc<Module>> {
        let (caller, owner) = (self.at(hook)?, self.at(descriptor)?);
        // Debuggers follow a library's data into the executable, as long as no hook there draws them away.
        let moved = owner.module.is_executable
            && !caller.symbols.descriptors.is_empty()
            && (owner.symbols.descriptor_is_copy || owner.symbols.hooks.is_empty());
        (!std::ptr::eq(caller, owner) && !moved).then(|| Arc::clone(&caller.module.binary.module))
    }

    /// The file whose descriptor gdb reads instead, if neither debugger reads this one, which is beside the hook.
    pub fn read_instead(&self, hook: Address, descriptor: Address) -> Option<Arc<Module>> {
        let file = self.at(hook).filter(|file| file.module.span.contains(&descriptor))?;
        // Both take one descriptor from a file. gdb's is the global one or else the first, and lldb's is random.
        let first = file.symbols.descriptors.first().map(|symbol| file.module.at(symbol.address));
        let rival = if file.global_descriptor().or(first)? != descriptor {
            file
        } else {
            // gdb takes a library's global data to have been moved into the executable, if that has a global of the
            // same name. lldb reads an executable's pair and no other; among libraries, its choice can vary.
            let is_rival = |other: &&LoadedFile| other.module.is_executable && other.has_pair();
            let executable = self.0.iter().find(is_rival).filter(|_| !file.module.is_executable)?;
            executable.global_descriptor().and(file.global_descriptor()).map(|_| executable)?
        };
        Some(Arc::clone(&rival.module.binary.module))
    }
}
