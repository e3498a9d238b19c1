//! The notes of a core file, as the kernel and gcore write them. The bytes may be anything.

use std::ffi::{CStr, c_int};

use nix::unistd::Pid;
use object::elf;

use super::maps::{self, Mapping};
use crate::detector::arch::Registers;

/// Where `struct elf_prstatus` has the signal, the thread's id and its registers.
const STATUS_SIGNAL: usize = 12;
const STATUS_ID: usize = 32;
const STATUS_REGISTERS: usize = 112;

/// Where `struct elf_prpsinfo` has the process's id, and the first 80 bytes of its command.
const PROCESS_ID: usize = 24;
const PROCESS_COMMAND: usize = 56;

pub struct CoreThread {
    pub tid: Pid,
    pub registers: Registers,
    /// The signal that has ended the process. It is the first thread that has taken it.
    pub signal: Option<c_int>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub process: Option<Pid>,
    pub command: Vec<String>,
    pub threads: Vec<CoreThread>,
    /// The notes do not say which of these are code.
    pub files: Vec<Mapping>,
    auxiliary: Vec<u64>,
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

fn int(bytes: &[u8], at: usize) -> Option<c_int> {
    bytes.get(at..)?.first_chunk().copied().map(c_int::from_le_bytes)
}

impl Notes {
    /// It fails if the note is too short for its kind.
    pub fn add(&mut self, kind: elf::NoteType, bytes: &[u8]) -> Option<()> {
        match kind {
            elf::NT_PRSTATUS => {
                let registers = Registers::from_words(words(bytes.get(STATUS_REGISTERS..)?))?;
                let signal = Some(int(bytes, STATUS_SIGNAL)? & 0xffff).filter(|&it| it != 0 && self.threads.is_empty());
                self.threads.push(CoreThread { tid: Pid::from_raw(int(bytes, STATUS_ID)?), registers, signal });
            }
            elf::NT_PRPSINFO => {
                let command = bytes.get(PROCESS_COMMAND..)?;
                let command = CStr::from_bytes_until_nul(command).map_or(command, CStr::to_bytes);
                self.command = String::from_utf8_lossy(command).split_whitespace().map(str::to_owned).collect();
                self.process = int(bytes, PROCESS_ID).map(Pid::from_raw);
            }
            elf::NT_AUXV => self.auxiliary = words(bytes).collect(),
            elf::NT_FILE => self.files = files(bytes)?,
            _ => {}
        }
        Some(())
    }

    /// A value of the auxiliary vector.
    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        self.auxiliary.as_chunks().0.iter().find_map(|&[its_key, value]| (its_key == key).then_some(value))
    }
}

/// A count and a unit for offsets, then each mapping's start, end and offset, and then their paths.
fn files(bytes: &[u8]) -> Option<Vec<Mapping>> {
    let (head, rest) = bytes.split_at_checked(16)?;
    let [count, unit] = Vec::from_iter(words(head)).try_into().ok()?;
    let (ranges, paths) = rest.split_at_checked(usize::try_from(count).ok()?.checked_mul(24)?)?;
    let ranges = Vec::from_iter(words(ranges));
    let mapping = |(&[start, end, offset], path): (&[u64; 3], &[u8])| {
        let (path, deleted) = maps::without_deletion_mark(path);
        let offset = offset.checked_mul(unit).filter(|_| start < end)?;
        Some(Mapping { start, end, offset, path, deleted, ..Mapping::default() })
    };
    ranges.as_chunks().0.iter().zip(paths.split(|&byte| byte == 0)).map(mapping).collect()
}
