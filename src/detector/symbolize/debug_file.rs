//! Finds a file's separate debug file, and knows which debuggers would find it too.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::debuginfod;
use super::mapped::Mapped;

const DEBUG_ROOT: &str = "/usr/lib/debug";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Debugger {
    Gdb,
    Lldb,
}

/// One that is certainly from the same build. Any other would give wrong addresses.
pub(super) struct DebugFile {
    pub file: Mapped,
    /// Why gdb and lldb do not read it, unless they do.
    unread: [Option<&'static str>; 2],
}

impl DebugFile {
    /// `name` is the path by which `main` was loaded, which may be a link. With `may_ask`, a server may be asked.
    pub fn find(main: &Mapped, name: &Path, may_ask: bool) -> Option<Self> {
        let read_by_all = |file| Self { file, unread: [None; 2] };
        let build_id = main.build_id();
        let local = || build_id.and_then(by_build_id).map(read_by_all).or_else(|| Self::by_link(main, name));
        local().or_else(|| {
            let why = "its debug file is in debuginfod's cache, which is read only if DEBUGINFOD_URLS is set";
            let unread = [(!debuginfod::is_enabled()).then_some(why); 2];
            Some(Self { file: from_debuginfod(build_id?, may_ask)?, unread })
        })
    }

    fn by_link(main: &Mapped, name: &Path) -> Option<Self> {
        let (link, checksum) = main.elf()?.gnu_debuglink().ok()??;
        let beside = |path: &Path| {
            let folder = path.parent()?;
            let under_root = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
            let paths =
                [folder.to_owned(), folder.join(".debug"), under_root].map(|it| it.join(OsStr::from_bytes(link)));
            paths.into_iter().filter(|path| *path != main.path).filter_map(Mapped::open).find_map(|file| {
                let is_same_build = main.build_id().is_some_and(|id| file.build_id() == Some(id));
                let has_checksum = crc32fast::hash(&file.bytes) == checksum;
                let why = "its debug file has changed since .gnu_debuglink was added, so the checksum is wrong";
                (is_same_build || has_checksum).then(|| Self { file, unread: [(!has_checksum).then_some(why), None] })
            })
        };
        beside(&main.path).or_else(|| {
            let Self { file, unread: [by_gdb, _] } = beside(name)?;
            Some(Self { file, unread: [by_gdb, Some("its debug file is beside a link to it, and not beside it")] })
        })
    }

    pub fn why_unread_by(&self, debugger: Debugger) -> Option<&'static str> {
        self.unread[debugger as usize]
    }
}

fn with_build_id(path: PathBuf, build_id: &[u8]) -> Option<Mapped> {
    Mapped::open(path).filter(|file| file.build_id() == Some(build_id))
}

fn by_build_id(build_id: &[u8]) -> Option<Mapped> {
    let hex = hex::encode(build_id);
    with_build_id(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex.get(..2)?, &hex[2..]).into(), build_id)
}

pub(super) fn from_debuginfod(build_id: &[u8], may_ask: bool) -> Option<Mapped> {
    let cached = debuginfod::cached(build_id).and_then(|path| with_build_id(path, build_id));
    cached.or_else(|| with_build_id(may_ask.then(|| debuginfod::fetch(build_id))??, build_id))
}

/// The file into which dwz has moved the DWARF that `file` shares with others.
pub(super) fn supplement(file: &Mapped) -> Option<Mapped> {
    let (name, build_id) = file.elf()?.gnu_debugaltlink().ok()??;
    let named = || with_build_id(file.path.canonicalize().ok()?.with_file_name(OsStr::from_bytes(name)), build_id);
    named().or_else(|| by_build_id(build_id)).or_else(|| from_debuginfod(build_id, true))
}
