//! Where an address space has JIT code, as far as the looks at its mappings have shown.
//!
//! JIT code is whatever lies in executable memory that is no program's, no library's, not the kernel's and not ours.

use std::ops::Range;
use std::path::PathBuf;

use nix::unistd::Pid;
use rangemap::{RangeMap, RangeSet};

use super::space::Space;
use crate::detector::target::{Mapping, Memory};
use crate::detector::trace::Address;

/// How the names begin that the kernel gives to executable memory of its own making.
const KERNELS_MEMORY: [&str; 4] = ["[vdso", "[vsyscall", "[uprobes", "[stack"];

#[derive(Clone, Default)]
pub struct MemoryMap {
    /// These four are as of the latest look.
    pub mappings: usize,
    /// The private memory that has been mapped for itself, and is no heap, no stack and no file.
    pub anonymous: RangeSet<Address>,
    pub(super) executable: RangeSet<Address>,
    pub jit: RangeSet<Address>,
    /// These three gather what all the looks have shown.
    pub was_mapped: RangeSet<Address>,
    pub was_executable: RangeSet<Address>,
    /// With what the kernel calls each part.
    pub was_jit: RangeMap<Address, PathBuf>,
}

impl MemoryMap {
    pub fn has_had_jit_memory(&self) -> bool {
        !self.was_jit.is_empty()
    }
}

fn range_of(mapping: &Mapping) -> Range<Address> {
    Address(mapping.start)..Address(mapping.end)
}

impl Space {
    /// Brings the memory map up to date, unless the process is gone. `thread` need not be stopped.
    pub(super) fn look_at_mappings_of(&mut self, thread: Pid) -> bool {
        let mut mappings = self.target.mappings(thread).unwrap_or_default();
        mappings.retain(|mapping| mapping.start < mapping.end);
        if mappings.is_empty() {
            return false;
        }
        let mut jit = RangeMap::new();
        for mapping in mappings.iter().filter(|mapping| mapping.is_code) {
            let start = Address(mapping.start);
            let is_modules = self.module_at(start).is_some_and(|module| module.has_code_at(start));
            if !is_modules && may_hold_jit_code(mapping, &mappings, &*self.target) {
                jit.insert(range_of(mapping), mapping.path.clone());
            }
        }
        for ours in &self.filters.mappings {
            jit.remove(ours.clone());
        }

        let is_anonymous =
            |it: &&Mapping| it.path.as_os_str().is_empty() && self.module_at(Address(it.start)).is_none();
        let anonymous = mappings.iter().filter(is_anonymous).map(range_of).collect();

        let map = &mut self.memory_map;
        map.anonymous = anonymous;
        map.mappings = mappings.len();
        map.executable = mappings.iter().filter(|mapping| mapping.is_code).map(range_of).collect();
        map.jit = jit.iter().map(|(range, _)| range.clone()).collect();
        // Most mappings touch their neighbours, and need not be added one by one.
        let runs = mappings.chunk_by(|one, next| one.end == next.start);
        map.was_mapped.extend(runs.map(|run| Address(run[0].start)..Address(run[run.len() - 1].end)));
        map.was_executable.extend(map.executable.iter().cloned());
        map.was_jit.extend(jit);
        true
    }

    pub fn look_at_mappings(&mut self) -> bool {
        self.look_at_mappings_of(self.target.last_stopped())
    }

    /// Whether a thread could be running at `pc`.
    pub fn is_code(&mut self, pc: Address) -> bool {
        self.is_jit_code(pc)
            || self.module_at(pc).is_some_and(|module| module.has_code_at(pc))
            || self.memory_map.executable.contains(&pc)
    }

    /// Whether a thread that is at `pc` is running JIT code.
    pub fn is_jit_code(&mut self, pc: Address) -> bool {
        if self.module_at(pc).is_some_and(|module| module.has_code_at(pc)) {
            return false;
        }
        if !self.memory_map.executable.contains(&pc) {
            self.look_at_mappings();
        }
        self.memory_map.jit.contains(&pc)
    }
}

/// An ELF file may be mapped though it is no module: it is being loaded, is for another CPU, or is mapped twice.
fn may_hold_jit_code(mapping: &Mapping, all: &[Mapping], memory: &dyn Memory) -> bool {
    if !mapping.is_private_file() {
        return !KERNELS_MEMORY
            .iter()
            .any(|name| mapping.path.as_os_str().as_encoded_bytes().starts_with(name.as_bytes()));
    }
    let first_page = all.iter().find(|other| other.offset == 0 && other.path == mapping.path);
    first_page
        .is_none_or(|first| memory.bytes(Address(first.start), 4).is_some_and(|magic| magic != object::elf::ELFMAG))
}
