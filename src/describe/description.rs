//! What a code generator says of its code, and how that becomes an image and unwind tables.

#![expect(unsafe_code, reason = "the unwinder trusts what it is told")]

use std::borrow::Cow;
use std::ops::Range;

use super::frame_rules::{self, Rules, TERMINATOR};
use super::object::Object;
use super::perf::Formats;
use super::publish::{Forms, Published};
use super::{Error, Function, debug_info, extents};
use crate::registry::{Owner, Platform};
use crate::{Registration, Registry, elf, image};

/// The most separate stretches of memory that one description's functions may lie in. Each is a section of its image.
pub const EXTENT_LIMIT: usize = 60_000;

/// Code that comes and goes together: some functions, or a whole object.
#[derive(Clone, Debug)]
#[must_use]
pub struct Description {
    module: String,
    code: Code,
    /// Each with the address that it has been relocated for.
    tables: Vec<(u64, Vec<u8>)>,
    arenas: Vec<Range<u64>>,
    perf: Formats,
}

#[derive(Clone, Debug)]
enum Code {
    Functions(Vec<Function>),
    Object { bytes: Vec<u8>, addresses: Vec<u64> },
}

/// A description that has been checked.
struct Checked {
    image: Vec<u8>,
    extents: Vec<Range<u64>>,
    /// For each extent that has any, its frame rules, with absolute pointers.
    records: Vec<Vec<u8>>,
}

impl Description {
    /// Describes functions that have no object file. `module` tells them from others of the same names.
    pub fn of_functions(module: impl Into<String>, functions: impl IntoIterator<Item = Function>) -> Self {
        Self::new(module.into(), Code::Functions(functions.into_iter().collect()))
    }

    /// Describes an ELF object that you have loaded. Its own symbols, DWARF and `.eh_frame` say the rest.
    ///
    /// `addresses` has one for each section, by index, with 0 for those that are not loaded. It may be empty if the
    /// object's headers have them. You need not load `.eh_frame`, unless it names a symbol of another file.
    pub fn of_object(module: impl Into<String>, object: impl Into<Vec<u8>>, addresses: &[u64]) -> Self {
        Self::new(module.into(), Code::Object { bytes: object.into(), addresses: addresses.to_vec() })
    }

    fn new(module: String, code: Code) -> Self {
        Self { module, code, tables: Vec::new(), arenas: Vec::new(), perf: Formats::default() }
    }

    /// Adds the frame rules of some of the functions, without which no panic or exception can pass them.
    ///
    /// `table` is an `.eh_frame`, with or without a terminator. It is copied, and its relative pointers, if it has any,
    /// count from where it lies now. An object brings its own rules.
    pub fn frame_rules(mut self, table: &[u8]) -> Self {
        self.tables.push((table.as_ptr().addr() as u64, table.to_vec()));
        self
    }

    /// Says that no other description's code is or will be in `memory`, for as long as this one is registered.
    ///
    /// The functions there then share one unwind table, which old libgcc searches faster than many. A jitdump gets the
    /// frame rules of those that are followed by enough unused room there, about 100 bytes.
    pub fn arena(mut self, memory: Range<u64>) -> Self {
        self.arenas.push(memory);
        self
    }

    /// Lists the functions in `/tmp/perf-PID.map`. That cannot say when code has gone, so never reuse their addresses.
    pub fn perf_map(self, perf_map: bool) -> Self {
        Self { perf: Formats { map: perf_map, ..self.perf }, ..self }
    }

    /// Writes the functions into the process's `jit-PID.dump`, with their code and their lines, for `perf inject --jit`.
    ///
    /// The file is in the folder that `JITDUMPDIR` names, or else in the current one. If it cannot be written, it ends
    /// with a warning on standard error.
    pub fn jitdump(self, jitdump: bool) -> Self {
        Self { perf: Formats { dump: jitdump, ..self.perf }, ..self }
    }

    /// Tells perf, the unwinder and debuggers. Call it when the code is in its final form, and before it runs.
    ///
    /// Dropping the handle, or unregistering its key, takes all of it back. Do that before you free the code.
    ///
    /// # Safety
    ///
    /// The frame rules must be true of the code for as long as it is registered, since the unwinder trusts them. Nothing
    /// else may register rules for it. An object's `.eh_frame`, if it is loaded, and for a jitdump the code, must be
    /// readable during this call.
    pub unsafe fn register(self) -> Result<Registration, Error> {
        // SAFETY: the caller has made the same promises.
        unsafe { self.register_in(&Registry::global()) }
    }

    /// As [`register`](Self::register), in a detached registry to leave debuggers out, or in a loom model's.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register).
    pub unsafe fn register_in<P: Platform>(self, registry: &Registry<P>) -> Result<Registration<P>, Error> {
        // SAFETY: the caller has made the same promises.
        unsafe { self.publish(registry, true) }.map(Published::into_registration)
    }

    /// # Safety
    ///
    /// As for [`register`](Self::register).
    pub(crate) unsafe fn publish<P: Platform>(
        self,
        registry: &Registry<P>,
        is_counted: bool,
    ) -> Result<Published<P>, Error> {
        let Self { module, code, tables, arenas, perf } = self;
        let checked = match code {
            Code::Functions(functions) => Checked::functions(functions, &tables, arenas),
            Code::Object { .. } if !tables.is_empty() => Err("an object brings its own frame rules".to_owned()),
            Code::Object { bytes, addresses } => {
                // SAFETY: the caller guarantees that a loaded `.eh_frame` can be read.
                unsafe { Object::new(bytes, &addresses) }.and_then(|it| Checked::object(it, arenas))
            }
        };
        let Checked { image, extents, records } =
            checked.map_err(|message| Error::Invalid { module: module.clone(), message })?;
        let tables = records.into_iter().map(|records| Cow::Owned([&records[..], &TERMINATOR].concat())).collect();
        let forms = Forms { owner: Owner { module: &module, is_counted }, image, extents: &extents, tables, perf };
        // SAFETY: each table has just been written for one extent. The caller vouches for its rules and for the code.
        unsafe { forms.publish(registry) }
    }
}

impl Checked {
    fn functions(
        mut functions: Vec<Function>,
        tables: &[(u64, Vec<u8>)],
        arenas: Vec<Range<u64>>,
    ) -> Result<Self, String> {
        functions.iter().try_for_each(Function::check)?;
        functions.sort_by_key(|function| function.code.start);
        if let Some([one, other]) = functions.array_windows().find(|[one, other]| other.code.start < one.code.end) {
            return Err(format!("`{}` and `{}` overlap", one.name, other.name));
        }
        let extents = extents::join(functions.iter().map(|function| function.code.clone()).chain(arenas));
        // An extent's functions share a section, which ends with the last of them since the rest may not be mapped.
        let extent_of = |function: &Function| extents::holding(&extents, &function.code);
        let groups = functions.chunk_by(|one, other| extent_of(one) == extent_of(other));
        let sections = Vec::from_iter(groups.map(|group| group[0].code.start..group[group.len() - 1].code.end));
        if !(1..=EXTENT_LIMIT).contains(&sections.len()) {
            let count = sections.len();
            return Err(format!("its functions lie in {count} separate places, and there must be 1 to {EXTENT_LIMIT}"));
        }

        let records = records(&read_rules(tables)?, &sections)?;
        let mut contents =
            debug_info::sections(&functions).map_err(|why| format!("its lines cannot be written: {why}"))?;
        if !records.is_empty() {
            contents.push((".eh_frame", [&records.concat()[..], &TERMINATOR].concat()));
        }
        let symbols = functions.iter().map(|function| (function.name.as_str(), function.code.clone()));
        Ok(Self { image: image::write(&sections, symbols, &contents), extents, records })
    }

    fn object(object: Object, arenas: Vec<Range<u64>>) -> Result<Self, String> {
        let extents = extents::join(elf::code_ranges(&object.image).chain(arenas));
        let rules = read_rules(std::slice::from_ref(&object.table))?;
        object.check(&rules)?;
        let records = records(&rules, &extents)?;
        Ok(Self { image: Object::with_frame_rules(object.image, &records.concat()), extents, records })
    }
}

/// The rules of all the tables, by address.
fn read_rules(tables: &[(u64, Vec<u8>)]) -> Result<Vec<Rules<'_>>, String> {
    let mut rules = Vec::new();
    for (address, table) in tables {
        rules.extend(
            frame_rules::read(*address, table).map_err(|why| format!("its frame rules cannot be used: {why}"))?,
        );
    }
    rules.sort_by_key(|rules| rules.code.start);
    match rules.array_windows().find(|[one, other]| other.code.start < one.code.end) {
        Some([_, other]) => Err(format!("it has two sets of frame rules for {:#x}", other.code.start)),
        None => Ok(rules),
    }
}

/// Writes the rules anew, apart for each of the `stretches` of code.
fn records(rules: &[Rules<'_>], stretches: &[Range<u64>]) -> Result<Vec<Vec<u8>>, String> {
    let home = |rules: &Rules<'_>| extents::holding(stretches, &rules.code);
    if let Some(Rules { code, .. }) = rules.iter().find(|rules| home(rules).is_none()) {
        return Err(format!("it has frame rules for {:#x}..{:#x}, which is not its code", code.start, code.end));
    }
    Ok(rules
        .chunk_by(|one, other| home(one) == home(other))
        .map(|rules| rules.iter().flat_map(Rules::absolute).collect())
        .collect())
}
