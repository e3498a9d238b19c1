//! One object's way into memory: it is placed, and then loaded once the symbols that it uses have addresses.

#![expect(unsafe_code, reason = "hands on the tables of an object that has been linked")]

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::{io, mem, ptr, slice};

use parking_lot::Mutex;

use super::host::Host;
use super::jitlink::{External, Link, ObjectLayout};
use super::memory::{AddressRegion, Memory};
use super::stub::{Stub, Stubs};
use crate::arch::PLT_BYPASS_REACH;
use crate::describe::{self, Formats, Forms, Published};
use crate::jit::error::Error;
use crate::jit::run::lifetime::{self, Lifetime};
use crate::jit::run::{support, tls};
use crate::jit::source::object::{Export, LoadedSection, Object, Value, unwind_tables};
use crate::registry::Owner;
use crate::{Key, Registry, unwinder};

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
    pub profile: Formats,
    pub stubs: Arc<Stubs>,
    /// A link works from a snapshot, so that this lock is not held while it calls the dynamic linker.
    pub host: Mutex<Arc<Host>>,
}

impl Loader {
    pub fn host(&self) -> Arc<Host> {
        Arc::clone(&self.host.lock())
    }
}

/// An object whose definitions have their addresses.
pub struct Placed<'a> {
    name: &'a str,
    object: &'a Object<'a>,
    link: Link,
    /// The definitions that give way to others of the same name.
    overridden: Vec<&'a str>,
    has_handle: bool,
    ifuncs: HashMap<&'a str, Stub>,
    absolutes: HashMap<&'a str, u64>,
}

/// An object that can run, and that debuggers know.
pub struct Loaded {
    pub lifetime: Lifetime,
    // These drop in this order, so that debuggers and the unwinder forget the code before it is freed.
    published: Published,
    ifuncs: Box<[Stub]>,
    memory: Memory,
    /// The address of each loaded section, in the object's order.
    sections: Box<[u64]>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: no handle is left to call the module through. Debuggers can still name its destructors.
        unsafe { lifetime::finalize(&[&self.lifetime]) };
        tls::free_within(self.memory.ranges());
    }
}

impl Loaded {
    pub fn key(&self) -> Key {
        self.published.registration.key()
    }

    /// The bytes of memory that its code and data take.
    pub fn size(&self) -> u64 {
        self.memory.ranges().map(|range| range.end - range.start).sum()
    }

    /// # Safety
    ///
    /// The resolvers must be safe to run.
    pub unsafe fn resolve_ifuncs(&self) {
        self.ifuncs.iter().for_each(Stub::settle);
    }

    pub fn contains(&self, address: u64) -> bool {
        self.memory.ranges().any(|range| range.contains(&address))
    }

    /// The name and the addresses of each section, given the object that was loaded.
    pub fn sections(&self, object: &[u8]) -> Vec<(String, Range<u64>)> {
        let object = Object::parse_again(object).expect("it has been loaded");
        let sections = object.loaded_sections().zip(&self.sections);
        sections.map(|(it, &start)| (String::from_utf8_lossy(it.name).into_owned(), start..start + it.size)).collect()
    }
}

impl<'a> Placed<'a> {
    /// The object's own uses of the `overridden` definitions are resolved as those of external symbols are.
    ///
    /// Only an object that `has_handle` has a `__dso_handle` of its own, with the thunks that pass it.
    pub fn new(
        name: &'a str,
        object: &'a Object<'a>,
        overridden: Vec<&'a str>,
        has_handle: bool,
        loader: &Loader,
    ) -> Result<Self, Error> {
        let mut overridden = overridden;
        overridden.sort_unstable();
        let copy = object.for_linker(|name| overridden.binary_search(&name).is_ok());
        let extra_code = if has_handle { support::THUNKS_SIZE } else { 0 };
        let is_near = unwinder::table_count() < FEW_TABLES || object.needs_neighbours();
        let place = if is_near { AddressRegion::NearLibraries } else { AddressRegion::BelowExecutable };
        let link =
            Link::begin(name, copy, object.section_count(), extra_code, place).map_err(|why| Error::link(name, why))?;
        let sections = &link.placement().sections;
        let is_needed = |section: &LoadedSection<'_>| section.size > 0 && sections[section.index] == 0;
        if let Some(skipped) = object.loaded_sections().find(is_needed) {
            let section = skipped.name.escape_ascii();
            return Err(Error::invalid(name, format!("its section {section} is of a kind that cannot be loaded")));
        }
        let (mut ifuncs, mut absolutes) = (HashMap::new(), HashMap::new());
        for (symbol, value) in object.unsupported() {
            match value {
                Value::Ifunc { section, offset } => {
                    ifuncs.insert(
                        symbol,
                        ifunc_stub(sections[section] + offset, loader).map_err(|why| Error::link(name, why))?,
                    );
                }
                Value::Absolute(address) => _ = absolutes.insert(symbol, address),
                Value::InSection { .. } | Value::Common => {}
            }
        }
        Ok(Self { name, object, link, overridden, has_handle, ifuncs, absolutes })
    }

    /// Where the object's own definition is, even if that is overridden.
    pub fn symbol(&self, export: &Export<'_>) -> Symbol {
        let ObjectLayout { sections, commons, .. } = self.link.placement();
        let address = match export.value {
            Value::InSection { section, offset } => sections[section] + offset,
            Value::Ifunc { .. } => self.ifuncs[export.name].address(),
            Value::Common => commons.get(export.name).copied().unwrap_or(0),
            Value::Absolute(address) => address,
        };
        Symbol { address, is_code: export.is_code }
    }

    /// The address of a definition that JITLink asks for, although the object has it and nothing overrides it.
    fn unsupported(&self, name: &str) -> Option<u64> {
        let address = self.ifuncs.get(name).map(Stub::address).or_else(|| self.absolutes.get(name).copied());
        address.filter(|_| self.overridden.binary_search(&name).is_err())
    }

    /// What `name` stands for, if it is the `__start_` or the `__stop_` symbol of one of the object's sections.
    pub fn section_bound(&self, name: &str) -> Option<u64> {
        let parts = |section: &str| {
            let parts = self.object.loaded_sections().filter(|it| it.name == section.as_bytes());
            Vec::from_iter(parts.map(|it| (self.link.placement().sections[it.index], it.size))).into_iter()
        };
        match name.strip_prefix("__start_") {
            Some(section) => parts(section).map(|(start, _)| start).min(),
            None => parts(name.strip_prefix("__stop_")?).map(|(start, size)| start + size).max(),
        }
    }

    /// Its `__dso_handle`.
    pub fn handle(&self) -> Option<u64> {
        self.has_handle.then(|| self.link.placement().extra_code.start)
    }

    /// The address of each symbol that it uses. `searched` says where `find` looks.
    pub fn resolve(
        &self,
        mut find: impl FnMut(&str) -> Result<Option<u64>, Error>,
        searched: impl FnOnce() -> Vec<String>,
    ) -> Result<Vec<u64>, Error> {
        let (mut addresses, mut missing) = (Vec::new(), Vec::new());
        for External { name, is_weak } in &self.link.placement().externals {
            let address = if let Some(own) = self.unsupported(name) { Some(own) } else { find(name)? };
            missing.extend((address.is_none() && !is_weak).then(|| name.clone()));
            addresses.push(address.unwrap_or(0));
        }
        if !missing.is_empty() {
            missing.sort();
            return Err(Error::Unresolved { file: self.name.to_owned(), missing, searched: searched() });
        }
        Ok(addresses)
    }

    /// Finishes the link, given what [`resolve`](Self::resolve) has found.
    pub fn load(self, addresses: &[u64], loader: &Loader) -> Result<Loaded, Error> {
        let handle = self.handle();
        let Self { name, object, link, overridden, ifuncs, .. } = self;
        let mut placement = link.finish(addresses).map_err(|message| Error::link(name, explain(message, object)))?;
        let sections = mem::take(&mut placement.sections);
        // A stack map's offsets count from the function's own code, also where its name stands for a stub.
        for (word, function) in object.stack_map_functions(&sections) {
            if let Some(bytes) = placement.memory.bytes(word..word + size_of::<u64>() as u64) {
                bytes.copy_from_slice(&function.to_le_bytes());
            }
        }
        let image = object.for_debuggers(&sections, &added_code(&placement, addresses));
        let (memory, published) = publish(name, placement, image, loader)?;
        // A static linker discards the constructors in a comdat group along with the group.
        let tables =
            object.tables().filter(|table| table.group.is_none_or(|it| overridden.binary_search(&it).is_err()));
        // SAFETY: the link has succeeded, so every loaded section is in memory.
        let lifetime = unsafe { Lifetime::new(handle, tables, &sections) };
        Ok(Loaded {
            lifetime,
            published,
            ifuncs: ifuncs.into_values().collect(),
            memory,
            sections: Vec::from_iter(object.loaded_sections().map(|it| sections[it.index])).into(),
        })
    }
}

/// The code that the link has added to the object's, and that can run, each piece with a name.
fn added_code(placement: &ObjectLayout, externals: &[u64]) -> Vec<(&'static str, Range<u64>)> {
    let uses_plt = externals.iter().any(|address| address.abs_diff(placement.plt.start) > PLT_BYPASS_REACH);
    let plt = Some(("jitsan_plt", placement.plt.clone())).filter(|_| uses_plt);
    plt.into_iter()
        .chain([("jitsan_thunk", placement.extra_code.clone())])
        .filter(|(_, code)| !code.is_empty())
        .collect()
}

/// Linking is safe and may run no code of the object's, so an ifunc's resolver runs before the constructors, or
/// at a call that comes earlier.
fn ifunc_stub(resolver: u64, loader: &Loader) -> io::Result<Stub> {
    loader.stubs.lazy(Box::new(move |slot| {
        let resolver = ptr::with_exposed_provenance::<()>(resolver as usize);
        // SAFETY: whoever calls the ifunc vouches for its resolver, which has this type.
        let target = unsafe { mem::transmute::<*const (), unsafe extern "C-unwind" fn() -> u64>(resolver)() };
        slot.point_at(target);
        target
    }))
}

/// Checks the relocated unwind table, protects the memory, and makes the code known.
fn publish(name: &str, placement: ObjectLayout, image: Vec<u8>, loader: &Loader) -> Result<(Memory, Published), Error> {
    let ObjectLayout { mut memory, unwind_table, extra_code, .. } = placement;
    let code = describe::join_extents(memory.segments().filter(|(_, it)| it.is_executable()).map(|(range, _)| range));
    if let Some(room) = memory.bytes(extra_code) {
        room.copy_from_slice(&support::thunks());
    }
    let table = memory.bytes(unwind_table.clone());
    if !unwind_table.is_empty() && !table.is_some_and(|it| unwind_tables::claims_only(it, unwind_table.start, &code)) {
        return Err(Error::invalid(name, "its unwind tables are damaged, or claim code that is not its own"));
    }
    let memory = memory.seal().map_err(|why| Error::link(name, format!("cannot put it into memory: {why}")))?;
    if loader.profile.map {
        // A perf map cannot say that code has gone.
        memory.never_reuse();
    }
    let (start, size) =
        (ptr::with_exposed_provenance(unwind_table.start as usize), unwind_table.end - unwind_table.start);
    // SAFETY: the table lies in the module's memory, and is withdrawn before that is freed.
    let tables =
        Vec::from_iter((size > 0).then(|| Cow::Borrowed(unsafe { slice::from_raw_parts(start, size as usize) })));
    let forms =
        Forms { owner: Owner { module: name, is_counted: true }, image, extents: &code, tables, perf: loader.profile };
    // SAFETY: the table has been checked, and the extents are the module's own memory.
    match unsafe { forms.publish(&loader.registry) } {
        Ok(published) => Ok((memory, published)),
        Err(describe::Error::Io { path, cause }) => Err(Error::Io { path, cause }),
        Err(other) => Err(Error::link(name, other)),
    }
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
