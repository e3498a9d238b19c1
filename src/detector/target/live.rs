//! A process that we trace.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use nix::sys::ptrace;
use nix::unistd::Pid;
use procfs::process::Process;
use procfs::{ProcError, ProcResult};

use super::{Mapping, Memory, Target, maps};
use crate::detector::arch::Registers;
use crate::detector::trace::Address;

/// It goes through `/proc/PID/mem`, as debuggers do, so it sees what they see whatever a page's protection.
pub struct LiveProcess {
    memory: Option<File>,
    gone: Cell<bool>,
}

impl LiveProcess {
    pub fn new(process: Pid) -> io::Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{process}/mem"))?;
        Ok(Self { memory: Some(memory), gone: Cell::new(false) })
    }

    /// Stands for a process whose memory we may not open. Every access fails.
    pub fn closed() -> Self {
        Self { memory: None, gone: Cell::new(true) }
    }
}

impl Memory for LiveProcess {
    fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize {
        match self.memory.as_ref().map_or(Ok(0), |file| file.read_at(buffer, at.0)) {
            Ok(0) if !buffer.is_empty() => {
                self.gone.set(true);
                0
            }
            result => result.unwrap_or(0),
        }
    }

    fn is_gone(&self) -> bool {
        self.gone.get()
    }
}

impl Target for LiveProcess {
    fn mappings(&self, thread: Pid) -> io::Result<Vec<Mapping>> {
        Ok(maps::parse_all(&fs::read(format!("/proc/{thread}/maps"))?))
    }

    /// Opens the mapped file, also if it is in another mount namespace, has been deleted, or is a memfd.
    fn open(&self, thread: Pid, mapping: &Mapping) -> io::Result<File> {
        let process = PathBuf::from(format!("/proc/{thread}"));
        if !mapping.deleted {
            let inside = process.join("root").join(mapping.path.strip_prefix("/").unwrap_or(&mapping.path));
            // Opening a device, such as a graphics card's, may have effects.
            let path = [&inside, &mapping.path].into_iter().find(|path| path.is_file());
            return File::open(path.ok_or(io::ErrorKind::NotFound)?);
        }
        let links = ["fd", "map_files"].into_iter().flat_map(|folder| fs::read_dir(process.join(folder))).flatten();
        let mut candidates = [process.join("exe")].into_iter().chain(links.flatten().map(|link| link.path()));
        let same = |path: &PathBuf| path.metadata().is_ok_and(|meta| meta.is_file() && meta.ino() == mapping.inode);
        File::open(candidates.find(same).ok_or_else(|| io::Error::other("it has been deleted"))?)
    }

    fn executable(&self, thread: Pid) -> Option<PathBuf> {
        process(thread).ok()?.exe().ok()
    }

    fn variable(&self, thread: Pid, name: &str) -> Option<String> {
        Some(process(thread).ok()?.environ().ok()?.get(OsStr::new(name))?.to_string_lossy().into_owned())
    }

    fn has_own_sandbox(&self, thread: Pid) -> bool {
        // procfs reads the mode, and not the number of filters.
        let seccomp = |thread: Pid| {
            let status = fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
            let lines = status.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"Seccomp"));
            lines.collect::<Vec<_>>().concat()
        };
        seccomp(thread) != seccomp(Pid::this())
    }

    fn registers(&self, thread: Pid) -> Option<Registers> {
        registers(thread)
    }

    fn write(&self, at: Address, bytes: &[u8]) -> bool {
        self.memory.as_ref().is_some_and(|file| file.write_all_at(bytes, at.0).is_ok())
    }
}

fn process(id: Pid) -> ProcResult<Process> {
    Process::new(id.as_raw())
}

/// What to call a process in a report, or `None` if it has been killed.
pub fn program_name(id: Pid) -> Option<String> {
    match process(id).and_then(|process| process.cmdline()) {
        Ok(words) => words.into_iter().next(),
        Err(ProcError::NotFound(_)) => None,
        Err(_) => Some(format!("process {id}")),
    }
}

/// The registers of a stopped thread, whether or not its memory can be read. `None` says that it has been killed.
pub fn registers(thread: Pid) -> Option<Registers> {
    ptrace::getregs(thread).ok().map(Registers::from)
}

/// This fails only for a thread that has been killed. Waiting for the thread will say so, so the failure is dropped.
pub fn set_registers(thread: Pid, registers: Registers) {
    let _ = ptrace::setregs(thread, registers.into());
}
