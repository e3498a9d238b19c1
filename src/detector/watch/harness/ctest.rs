//! ctest, which prints `Start N: NAME` just before it starts a test's process, and names the test nowhere else.

use std::sync::Arc;

use super::interface::{Harness, NAME_LIMIT};
use crate::detector::arch::Registers;
use crate::detector::target::Target;
use crate::detector::trace::Address;
use crate::detector::watch::loader::LoadedModule;
use crate::detector::watch::ptrace::ThreadId;

#[derive(Clone, Default)]
pub struct Ctest {
    is_ctest: bool,
    /// The test that has been announced and not yet started.
    next: Option<Arc<str>>,
}

impl Ctest {
    /// Returns the address of `write`, if that is to have a breakpoint.
    pub fn loaded(&mut self, module: &LoadedModule) -> Option<Address> {
        self.is_ctest |= module.is_executable && module.binary.module.name() == "ctest";
        let may_write = self.is_ctest && (module.is_c_library || module.is_executable);
        may_write.then(|| module.binary.address_of("write")).flatten().map(|write| module.at(write))
    }
}

fn announced(line: &str) -> Option<&str> {
    let (number, name) = line.trim_start().strip_prefix("Start ")?.split_once(": ")?;
    number.trim_start().parse::<u32>().ok()?;
    // This follows the name under `--repeat`.
    Some(name.rsplit_once(" (run ").map_or(name, |(name, _)| name))
}

impl Harness for Ctest {
    fn running(&mut self, _: ThreadId, _: &Registers, _: &dyn Target) -> Option<Arc<str>> {
        self.next.take()
    }

    fn breakpoint(&mut self, registers: &Registers, target: &dyn Target) {
        let [descriptor, start, length, ..] = registers.arguments();
        let skipped = length.saturating_sub(NAME_LIMIT);
        if descriptor as i32 == libc::STDOUT_FILENO
            && let Some(bytes) = target.bytes(Address(start).offset(skipped), length - skipped)
        {
            self.next = String::from_utf8_lossy(&bytes).lines().next_back().and_then(announced).map(Arc::from);
        }
    }
}
