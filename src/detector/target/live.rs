//! A process that we trace.

use std::cell::Cell;
use std::ffi::{OsStr, OsString, c_long};
use std::fs::{self, File};
use std::io::{self, IoSliceMut, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::ptr;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use procfs::process::Process;
use procfs::{ProcError, ProcResult};

use super::{Mapping, Memory, Target, maps};
use crate::detector::arch::Registers;
use crate::detector::trace::Address;

/// This many file descriptors are left for whatever else we open.
const SPARE_FILES: u64 = 32;

/// It goes through `/proc/PID/mem`, as debuggers do, so it sees what they see whatever a page's protection.
pub struct LiveProcess {
    /// With more processes than file descriptors, the later ones open their memory anew for each access.
    kept: Option<File>,
    /// The thread that has stopped last. Any other may have exited, or moved to another program.
    thread: Cell<Pid>,
    gone: Cell<bool>,
    refusal: Cell<Option<Errno>>,
}

impl LiveProcess {
    pub fn new(process: Pid) -> Self {
        let mut live =
            Self { kept: None, thread: Cell::new(process), gone: Cell::new(false), refusal: Cell::new(None) };
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
        // The kernel hands out the lowest number that is free.
        live.kept = live.open_memory().filter(|file| file.as_raw_fd() as u64 + SPARE_FILES < limit);
        live
    }

    fn open_memory(&self) -> Option<File> {
        let opened = File::options().read(true).write(true).open(format!("/proc/{}/mem", self.thread.get()));
        let error = opened.as_ref().err().and_then(io::Error::raw_os_error).map(Errno::from_raw);
        self.gone.set(self.gone.get() || error.is_some());
        self.refusal.set(self.refusal.get().or(error.filter(|&it| it != Errno::ENOENT && it != Errno::ESRCH)));
        opened.ok()
    }

    fn with_memory<T>(&self, access: impl FnOnce(&File) -> T) -> Option<T> {
        match &self.kept {
            Some(file) => Some(access(file)),
            None => self.open_memory().as_ref().map(access),
        }
    }

    /// This way of writing takes no file, and no kernel setting forbids it. The thread must be stopped.
    fn poke(&self, mut at: Address, mut bytes: &[u8]) -> nix::Result<()> {
        while !bytes.is_empty() {
            let (thread, skipped) = (self.thread.get(), at.0 as usize % 8);
            let (place, (part, rest)) =
                (ptr::without_provenance_mut(at.0 as usize - skipped), bytes.split_at(bytes.len().min(8 - skipped)));
            let mut word = ptrace::read(thread, place)?.to_le_bytes();
            word[skipped..][..part.len()].copy_from_slice(part);
            ptrace::write(thread, place, c_long::from_le_bytes(word))?;
            (at, bytes) = (at.offset(part.len() as u64), rest);
        }
        Ok(())
    }
}

impl Memory for LiveProcess {
    fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize {
        match self.with_memory(|file| file.read_at(buffer, at.0)).unwrap_or(Ok(0)) {
            Ok(0) if !buffer.is_empty() => {
                self.gone.set(true);
                0
            }
            result => result.unwrap_or(0),
        }
    }

    /// Unlike `/proc/PID/mem`, this call keeps to the page's protection.
    fn is_protected(&self, at: Address) -> bool {
        let remote = RemoteIoVec { base: at.0 as usize, len: 1 };
        process_vm_readv(self.thread.get(), &mut [IoSliceMut::new(&mut [0])], &[remote]) == Err(Errno::EFAULT)
    }

    fn is_gone(&self) -> bool {
        self.gone.get()
    }
}

impl Target for LiveProcess {
    fn stopped(&self, thread: Pid) {
        self.thread.set(thread);
    }

    fn last_stopped(&self) -> Pid {
        self.thread.get()
    }

    fn refusal(&self) -> Option<io::Error> {
        self.refusal.get().map(io::Error::from)
    }

    fn mappings(&self, thread: Pid) -> io::Result<Vec<Mapping>> {
        // The file states no size, and without room it would be read in steps from 32 bytes up.
        let mut text = Vec::with_capacity(16 << 10);
        File::open(format!("/proc/{thread}/maps"))?.read_to_end(&mut text)?;
        Ok(maps::parse_all(&text))
    }

    /// Opens the mapped file, also if it is in another mount namespace, has been deleted, or is a memfd.
    fn open(&self, thread: Pid, mapping: &Mapping) -> io::Result<File> {
        let process = PathBuf::from(format!("/proc/{thread}"));
        if !mapping.deleted {
            return self.open_named(thread, &mapping.path).or_else(|_| open_regular(&mapping.path));
        }
        let links = ["fd", "map_files"].into_iter().flat_map(|folder| fs::read_dir(process.join(folder))).flatten();
        let mut candidates = [process.join("exe")].into_iter().chain(links.flatten().map(|link| link.path()));
        let same = |path: &PathBuf| path.metadata().is_ok_and(|meta| meta.is_file() && meta.ino() == mapping.inode);
        File::open(candidates.find(same).ok_or_else(|| io::Error::other("it has been deleted"))?)
    }

    fn open_named(&self, thread: Pid, path: &Path) -> io::Result<File> {
        let (start, rest) = path.strip_prefix("/").map_or(("cwd", path), |rest| ("root", rest));
        open_regular(&Path::new(&format!("/proc/{thread}/{start}")).join(rest))
    }

    fn executable(&self, thread: Pid) -> Option<PathBuf> {
        process(thread).ok()?.exe().ok()
    }

    fn path_given_to_exec(&self, thread: Pid) -> Option<(Address, PathBuf)> {
        let at = Address(*process(thread).ok()?.auxv().ok()?.get(&libc::AT_EXECFN)?);
        Some((at, OsString::from_vec(self.c_string(at)).into()))
    }

    fn vdso(&self, thread: Pid) -> Option<Address> {
        process(thread).ok()?.auxv().ok()?.get(&libc::AT_SYSINFO_EHDR).copied().map(Address)
    }

    fn command(&self, thread: Pid) -> Vec<String> {
        let words = fs::read(format!("/proc/{thread}/cmdline")).unwrap_or_default();
        // A title is padded to the length of what it replaces.
        let words = String::from_utf8_lossy(&words);
        words.trim_end_matches('\0').split_terminator('\0').map(str::to_owned).collect()
    }

    fn thread_name(&self, thread: Pid) -> Option<Vec<u8>> {
        fs::read(format!("/proc/{thread}/comm")).ok()?.strip_suffix(b"\n").map(Vec::from)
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
        Registers::of_thread(thread)
    }

    fn write(&self, at: Address, bytes: &[u8]) -> bool {
        // `proc_mem.force_override` may keep the file from writing to code, always or once the first thread has exited.
        self.with_memory(|file| file.write_all_at(bytes, at.0).is_ok()) == Some(true) || self.poke(at, bytes).is_ok()
    }
}

/// Opening a device, such as a graphics card's, may have effects.
pub(super) fn open_regular(path: &Path) -> io::Result<File> {
    if path.is_file() { File::open(path) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// The real path of a file that we have open.
pub fn path_of(file: &File) -> io::Result<PathBuf> {
    let link = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    Ok(maps::without_deletion_mark(link.as_os_str().as_encoded_bytes()).0)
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
