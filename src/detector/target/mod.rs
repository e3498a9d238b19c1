//! A stopped program: its memory, its mappings and its threads' registers. Nothing read from it is trusted.
//!
//! All reading goes through these traits, so that it does not depend on the program being alive.

mod accessible;
mod cached;
mod core_file;
mod core_notes;
mod identity;
mod live;
mod maps;

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

pub use self::accessible::Accessible;
pub use self::cached::Cached;
pub use self::core_file::CoreFile;
pub use self::live::{LiveProcess, path_of, program_name};
pub use self::maps::Mapping;
use crate::detector::arch::Registers;
use crate::detector::trace::Address;

pub trait Memory {
    /// Reads until `buffer` is full or the memory ends, and says how far it got.
    fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize;

    /// Whether a read has failed because the process is out of reach. Such a failure says nothing of the program.
    fn is_gone(&self) -> bool;

    /// Whether the process had memory in `range` that the record of it lacks. Failing to read that says nothing.
    fn lacks(&self, _range: &Range<Address>) -> bool {
        false
    }

    /// Whether the process would fault if it read this address, though a debugger may be able to.
    fn is_protected(&self, _at: Address) -> bool {
        false
    }

    /// Whether the process has nothing at this address.
    fn is_unmapped(&self, at: Address) -> bool {
        self.byte(at).is_none() && !self.lacks(&(at..at.offset(1)))
    }

    fn read(&self, at: Address, buffer: &mut [u8]) -> bool {
        self.read_some(at, buffer) == buffer.len()
    }

    fn holds(&self, at: Address, expected: &[u8]) -> bool {
        self.bytes(at, expected.len() as u64).is_some_and(|found| found == expected)
    }

    /// The caller must have bounded `length`.
    fn bytes(&self, at: Address, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.read(at, &mut bytes).then_some(bytes)
    }

    fn byte(&self, at: Address) -> Option<u8> {
        let mut byte = [0];
        self.read(at, &mut byte).then_some(byte[0])
    }

    /// The bytes up to a NUL, or none if there are more than a path can have.
    fn c_string(&self, at: Address) -> Vec<u8> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        self.read_some(at, &mut bytes);
        CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_bytes().into()
    }

    fn pointer(&self, at: Address) -> Option<Address> {
        words(self, at).map(|[word]| Address(word))
    }
}

/// The `N` words at `at`, if they are all there.
pub fn words<const N: usize>(memory: &(impl Memory + ?Sized), at: Address) -> Option<[u64; N]> {
    let mut words = [[0; 8]; N];
    memory.read(at, words.as_flattened_mut()).then(|| words.map(u64::from_le_bytes))
}

/// Stores words at `at`, and gives that address if it could.
pub fn store_words(target: &dyn Target, at: Address, words: &[u64]) -> Option<u64> {
    target.write(at, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()))).then_some(at.0)
}

/// What is not memory is asked through one of the program's threads, since its first thread may have exited.
pub trait Target: Memory {
    /// This thread has just stopped, so the memory can be reached through it.
    fn stopped(&self, thread: Pid);

    /// Why the memory of the living process could not be reached, if that has ever happened.
    fn refusal(&self) -> Option<io::Error>;

    /// The thread that has stopped last.
    fn last_stopped(&self) -> Pid;

    /// There are none once the process has been killed.
    fn mappings(&self, thread: Pid) -> io::Result<Vec<Mapping>>;

    /// The mappings that may be those of programs and libraries.
    fn mapped_files(&self, thread: Pid) -> io::Result<Vec<Mapping>> {
        Ok(self.mappings(thread)?.into_iter().filter(Mapping::is_private_file).collect())
    }

    fn open(&self, thread: Pid, mapping: &Mapping) -> io::Result<File>;

    /// The file that the thread would get if it opened `path`.
    fn open_named(&self, thread: Pid, path: &Path) -> io::Result<File>;

    fn executable(&self, thread: Pid) -> Option<PathBuf>;

    /// The path by which the program was started, and its address.
    fn path_given_to_exec(&self, _thread: Pid) -> Option<(Address, PathBuf)> {
        None
    }

    /// Where the kernel has mapped its own library.
    fn vdso(&self, thread: Pid) -> Option<Address>;

    /// The program and its arguments, or the title that the program has written over them.
    fn command(&self, thread: Pid) -> Vec<String>;

    /// What the kernel calls the thread.
    fn thread_name(&self, thread: Pid) -> Option<Vec<u8>>;

    /// The value that the program's environment had for `name` when it started.
    fn variable(&self, thread: Pid, name: &str) -> Option<String>;

    /// Whether the thread is under a seccomp filter that we are not under.
    fn has_own_sandbox(&self, thread: Pid) -> bool;

    fn registers(&self, thread: Pid) -> Option<Registers>;

    /// Changes the program's memory, and says whether it could. Only traps need this.
    fn write(&self, at: Address, bytes: &[u8]) -> bool;
}
