//! Which files a process has mapped.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::unistd::Pid;

/// A private mapping of a file.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
    pub is_code: bool,
    deleted: bool,
}

/// procfs parses every field of every line and wants UTF-8. This runs at each `dlopen`, and paths are any bytes.
pub fn file_mappings(tid: Pid) -> io::Result<Vec<Mapping>> {
    Ok(fs::read(format!("/proc/{tid}/maps"))?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let number = |digits: &[u8], radix: u32| u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let range = fields.next()?;
    let is_code = fields.next()?.strip_suffix(b"p")?.ends_with(b"x");
    let (offset, _device, inode) = (number(fields.next()?, 16)?, fields.next()?, number(fields.next()?, 10)?);
    let path = Some(fields.next()?.trim_ascii_start()).filter(|path| path.starts_with(b"/"))?;
    let (path, deleted) = path.strip_suffix(b" (deleted)").map_or((path, false), |path| (path, true));
    let start = number(range.split(|&byte| byte == b'-').next()?, 16)?;
    Some(Mapping { start, offset, inode, path: OsStr::from_bytes(path).into(), is_code, deleted })
}

impl Mapping {
    /// Opens the mapped file, also if it is in another mount namespace, has been deleted, or is a memfd.
    pub fn open(&self, tid: Pid) -> io::Result<File> {
        let process = PathBuf::from(format!("/proc/{tid}"));
        if !self.deleted {
            let inside = process.join("root").join(self.path.strip_prefix("/").unwrap_or(&self.path));
            // Opening a device, such as a graphics card's, may have effects.
            let path = [&inside, &self.path].into_iter().find(|path| path.is_file());
            return File::open(path.ok_or(io::ErrorKind::NotFound)?);
        }
        let links = ["fd", "map_files"].into_iter().flat_map(|folder| fs::read_dir(process.join(folder))).flatten();
        let mut candidates = [process.join("exe")].into_iter().chain(links.flatten().map(|link| link.path()));
        let same = |path: &PathBuf| path.metadata().is_ok_and(|meta| meta.is_file() && meta.ino() == self.inode);
        File::open(candidates.find(same).ok_or_else(|| io::Error::other("it has been deleted"))?)
    }
}
