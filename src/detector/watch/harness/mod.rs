//! Works out which test a stopped thread is running, without changing how the harness runs.
//!
//! A harness inside the process is asked first. Otherwise the test is the one in which the process was started.

mod ctest;
mod gtest;
mod interface;
mod libtest;
mod lineage;
mod pytest;

use std::rc::Rc;
use std::sync::Arc;

use self::ctest::Ctest;
use self::gtest::{GoogleTest, GoogleTestSymbols};
use self::interface::Harness;
use self::libtest::{Libtest, LibtestSigns};
pub use self::lineage::Lineage;
use self::pytest::{Pytest, PytestSymbols};
use super::loader::LoadedModule;
use super::ptrace::ThreadId;
use crate::detector::arch::Registers;
use crate::detector::symbolize::Binary;
use crate::detector::target::Target;
use crate::detector::trace::Address;

/// What one file has of the harnesses.
pub struct HarnessSymbols {
    gtest: Option<GoogleTestSymbols>,
    libtest: Rc<LibtestSigns>,
    pytest: PytestSymbols,
}

impl HarnessSymbols {
    pub fn of(binary: &Binary) -> Self {
        Self { gtest: GoogleTestSymbols::of(binary), libtest: Rc::default(), pytest: PytestSymbols::of(binary) }
    }
}

/// The harnesses of one address space.
#[derive(Clone, Default)]
pub struct Harnesses {
    lineage: Lineage,
    gtest: GoogleTest,
    libtest: Libtest,
    pytest: Pytest,
    ctest: Ctest,
}

impl Harnesses {
    pub fn new(lineage: Lineage) -> Self {
        Self { pytest: Pytest::new(&lineage), lineage, ..Self::default() }
    }

    /// The copy in a forked child.
    pub fn fork(&self, lineage: Lineage) -> Self {
        Self { lineage, libtest: Libtest::default(), ..self.clone() }
    }

    fn all(&mut self) -> [&mut dyn Harness; 4] {
        [&mut self.gtest, &mut self.libtest, &mut self.pytest, &mut self.ctest]
    }

    /// Returns the place where a harness needs a breakpoint, if one does.
    pub fn loaded(&mut self, module: &Rc<LoadedModule>, symbols: &HarnessSymbols) -> Option<Address> {
        self.gtest.loaded(module, symbols.gtest.as_ref());
        self.libtest.loaded(module, &symbols.libtest);
        self.pytest.loaded(module, &symbols.pytest);
        self.ctest.loaded(module)
    }

    /// A thread has stopped at that breakpoint.
    pub fn breakpoint(&mut self, registers: &Registers, target: &dyn Target) {
        for harness in self.all() {
            harness.breakpoint(registers, target);
        }
    }

    pub fn thread_born(&mut self, parent: ThreadId, registers: &Registers, child: ThreadId, target: &dyn Target) {
        for harness in self.all() {
            harness.thread_born(parent, registers, child, target);
        }
    }

    pub fn thread_left(&mut self, thread: u32) {
        for harness in self.all() {
            harness.thread_left(thread);
        }
    }

    pub fn running(&mut self, thread: ThreadId, registers: &Registers, target: &dyn Target) -> Option<Arc<str>> {
        let own = self.all().into_iter().find_map(|harness| harness.running(thread, registers, target));
        // What a process does between its own tests, or at exit, is no test's.
        self.lineage.test.take_if(|_| own.is_some());
        own.or_else(|| self.lineage.test.clone())
    }

    /// What a process that this thread has just started inherits.
    pub fn hand_down(&mut self, thread: ThreadId, registers: &Registers, target: &dyn Target) -> Lineage {
        let test = self.running(thread, registers, target);
        self.lineage.clone().in_test(test)
    }
}
