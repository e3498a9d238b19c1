//! pytest, which keeps the running test in a variable of its own process's environment.

use std::sync::Arc;

use super::interface::Harness;
use super::lineage::{Lineage, PYTEST_VARIABLE, without_phase};
use crate::detector::arch::Registers;
use crate::detector::symbolize::Binary;
use crate::detector::target::{Cached, Memory, Target};
use crate::detector::trace::Address;
use crate::detector::watch::loader::LoadedModule;
use crate::detector::watch::ptrace::ThreadId;

/// No more variables than this are looked at.
const VARIABLE_LIMIT: u64 = 1 << 14;

pub struct PytestSymbols {
    is_python: bool,
    environ: Option<u64>,
}

impl PytestSymbols {
    pub fn of(binary: &Binary) -> Self {
        Self { is_python: binary.address_of("Py_Initialize").is_some(), environ: binary.address_of("__environ") }
    }
}

#[derive(Clone, Default)]
pub struct Pytest {
    is_python: bool,
    environ: Option<Address>,
    /// The test that the variable named when the program started, which is some other process's.
    inherited: Option<Arc<str>>,
}

impl Pytest {
    pub fn new(lineage: &Lineage) -> Self {
        Self { inherited: lineage.pytest.clone(), ..Self::default() }
    }

    pub fn loaded(&mut self, module: &LoadedModule, symbols: &PytestSymbols) {
        self.is_python |= symbols.is_python;
        // A copy relocation may have moved the C library's variable into the executable.
        if module.is_executable || self.environ.is_none() {
            self.environ = symbols.environ.map(|environ| module.at(environ)).or(self.environ);
        }
    }
}

impl Harness for Pytest {
    fn running(&mut self, _: ThreadId, _: &Registers, target: &dyn Target) -> Option<Arc<str>> {
        let (memory, start) = (Cached::new(target), format!("{PYTEST_VARIABLE}="));
        let array = memory.pointer(self.environ.filter(|_| self.is_python)?)?;
        let variables = (0..VARIABLE_LIMIT).map_while(|index| memory.pointer(array.offset(8 * index)));
        let variable =
            variables.take_while(|&at| at != Address::NULL).find(|&at| memory.holds(at, start.as_bytes()))?;
        let value = memory.c_string(variable.offset(start.len() as u64));
        let test = Arc::from(without_phase(&String::from_utf8_lossy(&value)));
        Some(test).filter(|test| !value.is_empty() && Some(test) != self.inherited.as_ref())
    }
}
