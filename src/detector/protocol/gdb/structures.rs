//! The two structures of the GDB JIT interface.

use crate::detector::target::{Memory, words};
use crate::detector::trace::Address;

/// The values of `action_flag`.
pub const NO_ACTION: u32 = 0;
pub const REGISTER: u32 = 1;
pub const UNREGISTER: u32 = 2;

/// `struct jit_descriptor`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JitDescriptor {
    pub version: u32,
    pub action: u32,
    pub relevant: Address,
    pub first: Address,
}

/// `struct jit_code_entry`.
#[derive(Clone, Copy, Debug)]
pub struct JitCodeEntry {
    pub next: Address,
    pub prev: Address,
    pub image: Address,
    pub size: u64,
}

impl JitDescriptor {
    pub const FIRST_ENTRY_OFFSET: u64 = 16;

    pub fn read(memory: &dyn Memory, at: Address) -> Option<Self> {
        let [head, relevant, first] = words(memory, at)?;
        let (version, action) = (head as u32, (head >> 32) as u32);
        Some(Self { version, action, relevant: Address(relevant), first: Address(first) })
    }
}

impl JitCodeEntry {
    pub const SIZE: u64 = 32;

    pub fn read(memory: &dyn Memory, at: Address) -> Option<Self> {
        let [next, prev, image, size] = words(memory, at)?;
        Some(Self { next: Address(next), prev: Address(prev), image: Address(image), size })
    }
}
