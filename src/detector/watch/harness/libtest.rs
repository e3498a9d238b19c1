//! Rust's libtest, whose main thread starts a thread for each test and names it after that test.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::CStr;
use std::rc::Rc;
use std::sync::Arc;

use memchr::memmem;

use super::interface::{Harness, NAME_LIMIT};
use crate::detector::arch::Registers;
use crate::detector::target::{Cached, Memory, Target, words};
use crate::detector::trace::Address;
use crate::detector::watch::loader::LoadedModule;
use crate::detector::watch::ptrace::ThreadId;

/// The kernel keeps this much of a thread's name.
const SHORT_NAME: usize = 15;

/// This much of a thread's variables is searched for its whole name.
const SEARCH_LIMIT: u64 = 64 << 10;

/// Whether a program has libtest. Few programs have to be asked, so it is found out late.
#[derive(Default)]
pub struct LibtestSigns(OnceCell<bool>);

#[derive(Clone, Default)]
pub struct Libtest {
    program: Option<(Rc<LoadedModule>, Rc<LibtestSigns>)>,
    /// The main thread's children by their numbers, each with its test once that has been looked for.
    tests: HashMap<u32, OnceCell<Option<Arc<str>>>>,
    /// The one among those that each other thread descends from.
    owners: HashMap<u32, u32>,
}

impl Libtest {
    pub fn loaded(&mut self, module: &Rc<LoadedModule>, signs: &Rc<LibtestSigns>) {
        if module.is_executable {
            self.program = Some((Rc::clone(module), Rc::clone(signs)));
        }
    }

    fn name_of(&self, thread: ThreadId, registers: &Registers, target: &dyn Target) -> Option<Arc<str>> {
        let (program, signs) = self.program.as_ref()?;
        let short =
            target.thread_name(thread.tid).filter(|it| Some(it) != target.thread_name(thread.process).as_ref())?;
        // The name of one of libtest's settings is put together here, so that jitsan itself does not have it.
        let sign = ["RUST_TEST", "NOCAPTURE"].map(std::hint::black_box).join("_");
        if !signs.0.get_or_init(|| memmem::find(program.binary.constants(), sign.as_bytes()).is_some()) {
            return None;
        }
        let whole = if short.len() < SHORT_NAME {
            short
        } else {
            whole_name(&short, registers.thread_variables(thread.tid, SEARCH_LIMIT), &Cached::new(target))?
        };
        Some(String::from_utf8_lossy(&whole).into())
    }
}

/// One of a thread's variables points at its `std::thread::Thread`, which has its name as a pointer and a length.
fn whole_name(short: &[u8], variables: impl Iterator<Item = Address>, memory: &dyn Memory) -> Option<Vec<u8>> {
    let variables = variables.map_while(|variable| memory.pointer(variable));
    let objects = variables.filter(|&object| object != Address::NULL).filter_map(|object| words::<6>(memory, object));
    let mut slices = objects.flat_map(|members| (1..members.len()).map(move |it| (members[it - 1], members[it])));
    slices.find_map(|(start, length)| {
        let may_be_it = length <= NAME_LIMIT && memory.holds(Address(start), short);
        let bytes = memory.bytes(Address(start), may_be_it.then_some(length)?)?;
        Some(CStr::from_bytes_with_nul(&bytes).ok()?.to_bytes().to_vec())
    })
}

impl Harness for Libtest {
    fn running(&mut self, thread: ThreadId, registers: &Registers, target: &dyn Target) -> Option<Arc<str>> {
        match self.owners.get(&thread.number) {
            // A pool's thread may outlive the test that has started it, and then works for others.
            Some(owner) => self.tests.get(owner)?.get()?.clone(),
            None => self.tests.get(&thread.number)?.get_or_init(|| self.name_of(thread, registers, target)).clone(),
        }
    }

    fn thread_born(&mut self, parent: ThreadId, registers: &Registers, child: ThreadId, target: &dyn Target) {
        if parent.tid == parent.process {
            self.tests.insert(child.number, OnceCell::new());
        } else if self.running(parent, registers, target).is_some() {
            self.owners.insert(child.number, *self.owners.get(&parent.number).unwrap_or(&parent.number));
        }
    }

    fn thread_left(&mut self, thread: u32) {
        self.tests.remove(&thread);
        self.owners.remove(&thread);
    }
}
