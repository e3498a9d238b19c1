//! Which files a process has mapped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A private mapping of a file.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub(super) inode: u64,
    pub path: PathBuf,
    pub is_code: bool,
    pub(super) deleted: bool,
}

/// procfs parses every field of every line and wants UTF-8. This runs at each `dlopen`, and paths are any bytes.
pub(super) fn parse_all(maps: &[u8]) -> Vec<Mapping> {
    maps.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let number = |digits: &[u8], radix: u32| u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let range = fields.next()?;
    let is_code = fields.next()?.strip_suffix(b"p")?.ends_with(b"x");
    let (offset, _device, inode) = (number(fields.next()?, 16)?, fields.next()?, number(fields.next()?, 10)?);
    let path = Some(fields.next()?.trim_ascii_start()).filter(|path| path.starts_with(b"/"))?;
    let (path, deleted) = without_deletion_mark(path);
    let mut ends = range.split(|&byte| byte == b'-');
    let (start, end) = (number(ends.next()?, 16)?, number(ends.next()?, 16)?);
    Some(Mapping { start, end, offset, inode, path, is_code, deleted })
}

/// A path as the kernel shows it, and whether its file has been deleted.
pub(super) fn without_deletion_mark(shown: &[u8]) -> (PathBuf, bool) {
    let deleted = shown.strip_suffix(b" (deleted)");
    (OsStr::from_bytes(deleted.unwrap_or(shown)).into(), deleted.is_some())
}
