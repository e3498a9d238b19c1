//! The files that a process has open, and the watch on its writes to some of them.

use std::ffi::c_int;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::unistd::Pid;

/// After a thread has begun to open a file, this many writes of other threads stop at most.
const AWAITED_WRITES: u32 = 64;

pub struct OpenFile {
    thread: Pid,
    descriptor: c_int,
    pub path: PathBuf,
}

impl OpenFile {
    pub fn of(thread: Pid, descriptor: c_int) -> Option<Self> {
        Some(Self { thread, descriptor, path: fs::read_link(format!("/proc/{thread}/fd/{descriptor}")).ok()? })
    }

    pub fn all(thread: Pid) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(format!("/proc/{thread}/fd")).into_iter().flatten().flatten();
        entries.filter_map(move |entry| Self::of(thread, entry.file_name().to_str()?.parse().ok()?))
    }

    fn link(&self) -> String {
        format!("/proc/{}/fd/{}", self.thread, self.descriptor)
    }

    pub fn metadata(&self) -> Option<Metadata> {
        fs::metadata(self.link()).ok()
    }

    /// The same file, for us to read, if it is a regular one.
    pub fn reopen(&self) -> Option<File> {
        self.metadata().filter(Metadata::is_file).and_then(|_| File::open(self.link()).ok())
    }

    /// Whether it is open for `S_IRUSR` or for `S_IWUSR`.
    pub fn allows(&self, access: libc::mode_t) -> bool {
        fs::symlink_metadata(self.link()).is_ok_and(|link| link.mode() & access != 0)
    }

    /// Where the next write goes, unless that is always to the end.
    pub fn position(&self) -> Option<u64> {
        let state = fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.thread, self.descriptor)).ok()?;
        let field = |name| state.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let appends = c_int::from_str_radix(field("flags:")?, 8).ok()? & libc::O_APPEND != 0;
        field("pos:")?.parse().ok().filter(|_| !appends)
    }

    /// Where the next write goes, if that is over what the file holds.
    pub fn overwritten_from(&self) -> Option<u64> {
        // Another thread may write between the two readings, which moves both on.
        let length = self.metadata()?.len();
        self.position().filter(|&position| position < length)
    }
}

/// The descriptors through which a process can write to the files that matter to a protocol.
#[derive(Default)]
pub struct Writers {
    descriptors: Vec<c_int>,
    /// A thread that is opening another, whose number is not known yet, and how many more writes may stop for that.
    awaited: Option<(Pid, u32)>,
}

impl Writers {
    pub fn of(thread: Pid, matters: impl Fn(&OpenFile) -> bool) -> Self {
        let files = OpenFile::all(thread).filter(|file| matters(file) && file.allows(libc::S_IWUSR));
        Self { descriptors: files.map(|file| file.descriptor).collect(), awaited: None }
    }

    pub fn mask(&self) -> u64 {
        let awaited = if self.awaited.is_some() { u64::MAX } else { 0 };
        self.descriptors.iter().fold(awaited, |mask, descriptor| mask | 1 << (descriptor % 64))
    }

    pub fn await_opening(&mut self, thread: Pid) {
        self.awaited = Some((thread, AWAITED_WRITES));
    }

    /// The file that a thread is using, if that matters. A descriptor that no longer matters is no longer watched.
    pub fn used(&mut self, thread: Pid, descriptor: c_int, matters: impl Fn(&OpenFile) -> bool) -> Option<OpenFile> {
        if self.awaited.is_none() && !self.descriptors.contains(&descriptor) {
            return None;
        }
        let file = OpenFile::of(thread, descriptor).filter(&matters);
        if self.awaited.is_some() || file.is_none() {
            let awaited = self.awaited.filter(|&(opener, left)| opener != thread && left > 1);
            *self = Self { awaited: awaited.map(|(opener, left)| (opener, left - 1)), ..Self::of(thread, matters) };
        }
        file
    }
}
