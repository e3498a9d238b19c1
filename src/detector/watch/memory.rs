//! The watched program's memory. Nothing read from it is trusted.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::unistd::Pid;

use crate::detector::trace::Address;

/// `struct jit_descriptor`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Descriptor {
    pub version: u32,
    pub action: u32,
    pub relevant: Address,
    pub first: Address,
}

impl Descriptor {
    pub const FIRST_ENTRY_OFFSET: u64 = 16;
}

/// `struct jit_code_entry`.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub next: Address,
    pub prev: Address,
    pub image: Address,
    pub size: u64,
}

/// It goes through `/proc/PID/mem`, as debuggers do, so it sees what they see whatever a page's protection.
pub struct Memory {
    file: Option<File>,
    gone: Cell<bool>,
}

impl Memory {
    pub fn open(process: Pid) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{process}/mem"))?;
        Ok(Self { file: Some(file), gone: Cell::new(false) })
    }

    /// Stands for memory that we may not open. Every access fails.
    pub fn closed() -> Self {
        Self { file: None, gone: Cell::new(true) }
    }

    /// Whether a read has failed because the process was killed under us. Such a failure says nothing of the program.
    pub fn is_gone(&self) -> bool {
        self.gone.get()
    }

    /// Reads until `buffer` is full or the memory ends, and says how far it got.
    pub fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize {
        match self.file.as_ref().map_or(Ok(0), |file| file.read_at(buffer, at.0)) {
            Ok(0) if !buffer.is_empty() => {
                self.gone.set(true);
                0
            }
            result => result.unwrap_or(0),
        }
    }

    pub fn read(&self, at: Address, buffer: &mut [u8]) -> bool {
        self.read_some(at, buffer) == buffer.len()
    }

    pub fn write(&self, at: Address, bytes: &[u8]) -> bool {
        self.file.as_ref().is_some_and(|file| file.write_all_at(bytes, at.0).is_ok())
    }

    pub fn holds(&self, at: Address, expected: &[u8]) -> bool {
        let mut found = vec![0; expected.len()];
        self.read(at, &mut found) && found == expected
    }

    pub fn byte(&self, at: Address) -> Option<u8> {
        let mut byte = [0];
        self.read(at, &mut byte).then_some(byte[0])
    }

    fn words<const N: usize>(&self, at: Address) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(at, words.as_flattened_mut()).then(|| words.map(u64::from_le_bytes))
    }

    pub fn pointer(&self, at: Address) -> Option<Address> {
        self.words(at).map(|[word]| Address(word))
    }

    pub fn descriptor(&self, at: Address) -> Option<Descriptor> {
        let [head, relevant, first] = self.words(at)?;
        let (version, action) = (head as u32, (head >> 32) as u32);
        Some(Descriptor { version, action, relevant: Address(relevant), first: Address(first) })
    }

    pub fn entry(&self, at: Address) -> Option<Entry> {
        let [next, prev, image, size] = self.words(at)?;
        Some(Entry { next: Address(next), prev: Address(prev), image: Address(image), size })
    }
}
