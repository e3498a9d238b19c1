//! Finds out which harness a command has, from its words and from its program's bytes.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use super::harness::{HARNESSES, Harness};
use super::program::Program;

/// What is known of a program's file.
#[derive(Clone, Copy)]
struct Contents {
    harness: Option<&'static dyn Harness>,
    digest: u64,
}

/// It reads each file once, since a build tool may name one program for each of thousands of tests.
#[derive(Default)]
pub(super) struct Recogniser(HashMap<Option<PathBuf>, Contents>);

impl Recogniser {
    fn contents(&mut self, program: &Program, index: usize) -> Contents {
        *self.0.entry(program.command.locate(index)).or_insert_with_key(|path| {
            // A file that cannot be read counts as empty.
            let bytes = path.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
            let mut candidates = HARNESSES.iter().copied().filter(|_| bytes.starts_with(&object::elf::ELFMAG));
            Contents { harness: candidates.find(|harness| harness.is_built_into(&bytes)), digest: xxh3_64(&bytes) }
        })
    }

    pub fn harness(&mut self, program: &Program) -> Option<&'static dyn Harness> {
        let by_words = HARNESSES.iter().copied().find(|harness| harness.is_started_by(program));
        by_words.or_else(|| self.contents(program, program.index).harness)
    }

    /// Behind a wrapper for whose harness the user has vouched, any word may be the program.
    pub fn look_behind_wrapper(&mut self, program: &mut Program) {
        let mut words = 0..program.command.words.len();
        program.index = words.find(|&index| self.contents(program, index).harness.is_some()).unwrap_or(program.index);
    }

    pub fn digest(&mut self, program: &Program) -> u64 {
        self.contents(program, program.index).digest
    }
}
