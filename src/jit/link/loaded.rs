//! One object's way into memory: it is placed, and then loaded once the symbols that it uses have addresses.

#![expect(unsafe_code, reason = "hands on the tables of an object that has been linked")]

use std::sync::Arc;

use parking_lot::Mutex;

use super::host::Host;
use super::jitlink::{Link, Placement};
use super::memory::{Memory, Place};
use super::unwinder::RegisteredTable;
use crate::jit::error::Error;
use crate::jit::outputs;
use crate::jit::run::lifetime::{self, Lifetime};
use crate::jit::run::tls;
use crate::jit::source::object::{Export, Object};
use crate::jit::source::unwind_tables;
use crate::{Registration, Registry};

/// libgcc 12 walks past this many unwind tables in a few microseconds.
const FEW_TABLES: usize = 1000;

#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: u64,
    pub is_code: bool,
}

/// What a JIT's options say about linking.
pub struct Loader {
    pub registry: Registry,
    pub perf_map: bool,
    /// A link works from a snapshot, so that this lock is not held while it calls the dynamic linker.
    pub host: Mutex<Arc<Host>>,
}

/// An object whose definitions have their addresses.
pub struct Placed<'a> {
    name: &'a str,
    object: &'a Object<'a>,
    link: Link,
    /// The definitions that give way to others of the same name.
    overridden: Vec<&'a str>,
    has_handle: bool,
}

/// An object that can run, and that debuggers know.
pub struct Loaded {
    // Fields drop in this order, and it matters: the destructors run while debuggers can still name them, and debuggers
    // and the unwinder forget the code before it is freed.
    pub lifetime: Lifetime,
    _thread_locals: tls::ModuleVariables,
    pub registration: Registration,
    _unwind_table: Option<RegisteredTable>,
    memory: Memory,
}

impl Loaded {
    /// The bytes of memory that its code and data take.
    pub fn size(&self) -> u64 {
        self.memory.size()
    }
}

impl<'a> Placed<'a> {
    /// The object's own uses of the `overridden` definitions are resolved as those of external symbols are.
    ///
    /// Only an object that `has_handle` has a `__dso_handle` and an `atexit` of its own.
    pub fn new(
        name: &'a str,
        object: &'a Object<'a>,
        overridden: Vec<&'a str>,
        has_handle: bool,
    ) -> Result<Self, Error> {
        let mut overridden = overridden;
        overridden.sort_unstable();
        let copy = object.for_linker(|name| overridden.binary_search(&name).is_ok());
        let extra_code = if has_handle { lifetime::stub().len() } else { 0 };
        let is_near = RegisteredTable::count() < FEW_TABLES || object.needs_neighbours();
        let place = if is_near { Place::NearLibraries } else { Place::BelowExecutable };
        let link =
            Link::begin(name, copy, object.section_count(), extra_code, place).map_err(|why| Error::link(name, why))?;
        Ok(Self { name, object, link, overridden, has_handle })
    }

    /// Where the object's own definition is, even if that is overridden.
    pub fn symbol(&self, export: &Export<'_>) -> Symbol {
        let Placement { sections, commons, .. } = self.link.placement();
        let address = match export.place {
            Some((section, offset)) => sections[section] + offset,
            None => commons.get(export.name).copied().unwrap_or(0),
        };
        Symbol { address, is_code: export.is_code }
    }

    /// Its `__dso_handle`.
    pub fn handle(&self) -> Option<u64> {
        self.has_handle.then(|| self.link.placement().extra_code.start)
    }

    /// Finishes the link. A name is looked for by `find` and then in the host. `searched` says where `find` looks.
    pub fn load(
        self,
        loader: &Loader,
        mut find: impl FnMut(&str) -> Result<Option<u64>, Error>,
        searched: impl Iterator<Item = String>,
    ) -> Result<Loaded, Error> {
        let host = Arc::clone(&loader.host.lock());
        let (mut addresses, mut missing) = (Vec::new(), Vec::new());
        for external in &self.link.placement().externals {
            let name = external.name.as_str();
            let own = self.handle().filter(|_| lifetime::HANDLE_NAMES.contains(&name)).or(lifetime::replacement(name));
            let address = if own.is_some() { own } else { find(name)?.or_else(|| host.resolve(name)) };
            missing.extend((address.is_none() && !external.is_weak).then(|| name.to_owned()));
            addresses.push(address.unwrap_or(0));
        }
        if !missing.is_empty() {
            missing.sort();
            let searched = searched.chain(host.places()).collect();
            return Err(Error::Unresolved { file: self.name.to_owned(), missing, searched });
        }
        self.finish(&addresses, loader)
    }

    fn finish(self, addresses: &[u64], loader: &Loader) -> Result<Loaded, Error> {
        let handle = self.handle();
        let Self { name, object, link, overridden, .. } = self;
        let mut placement = link.finish(addresses).map_err(|message| Error::link(name, explain(message, object)))?;
        let sections = std::mem::take(&mut placement.sections);
        let (memory, unwind_table) = seal(name, placement)?;
        if loader.perf_map {
            // A perf map cannot say that code has gone.
            memory.never_reuse();
            outputs::extend_perf_map(object.functions(&sections))?;
        }
        let registration =
            loader.registry.register(object.for_debuggers(&sections)).map_err(|full| Error::link(name, full))?;
        // A static linker discards the constructors in a comdat group along with the group.
        let tables =
            object.tables().filter(|table| table.group.is_none_or(|it| overridden.binary_search(&it).is_err()));
        // SAFETY: the link has succeeded, so every loaded section is in memory.
        let lifetime = unsafe { Lifetime::new(handle, tables, &sections) };
        let thread_locals = tls::ModuleVariables(object.data(&sections).collect());
        Ok(Loaded { lifetime, _thread_locals: thread_locals, registration, _unwind_table: unwind_table, memory })
    }
}

/// Checks the relocated unwind table, protects the memory, and registers the table.
fn seal(name: &str, placement: Placement) -> Result<(Memory, Option<RegisteredTable>), Error> {
    let Placement { mut memory, unwind_table, extra_code, .. } = placement;
    let code: Vec<_> = memory.segments().filter(|(_, it)| it.is_executable()).map(|(range, _)| range).collect();
    if let Some(room) = memory.bytes(extra_code) {
        room.copy_from_slice(&lifetime::stub());
    }
    let table = memory.bytes(unwind_table.clone());
    if !unwind_table.is_empty() && !table.is_some_and(|it| unwind_tables::claims_only(it, unwind_table.start, &code)) {
        return Err(Error::invalid(name, "its unwind tables are damaged, or claim code that is not its own"));
    }
    let memory = memory.seal().map_err(|why| Error::link(name, format!("cannot put it into memory: {why}")))?;
    // SAFETY: the table has been checked, and is withdrawn before the memory is freed.
    Ok((memory, (!unwind_table.is_empty()).then(|| unsafe { RegisteredTable::new(unwind_table.start) })))
}

fn explain(message: String, object: &Object<'_>) -> String {
    if !message.contains("out of range") {
        return message;
    }
    let is_named = |name: &str| message.split(['"', ' ', '(', ')', ':']).any(|word| word == name);
    match object.imports().find(|import| import.is_hidden && is_named(import.name)) {
        Some(import) => format!(
            "`{}` is declared hidden, so the object expects it within 2 GiB, and it is further away; declare it with \
             default visibility, or give the module as IR",
            import.name
        ),
        None => format!("{message}; an object must be compiled with -fPIC"),
    }
}
