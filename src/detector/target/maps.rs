//! What a process has mapped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub(super) inode: u64,
    /// That of a file, or else what the kernel calls the memory, such as `[heap]` or nothing.
    pub path: PathBuf,
    pub is_code: bool,
    pub(super) is_shared: bool,
    pub(super) deleted: bool,
}

impl Mapping {
    /// Whether it is mapped as the dynamic linker maps a library.
    pub fn is_private_file(&self) -> bool {
        self.path.has_root() && !self.is_shared
    }
}

/// procfs parses every field of every line and wants UTF-8. This runs often, and paths are any bytes.
pub(super) fn parse_all(maps: &[u8]) -> Vec<Mapping> {
    maps.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let number = |digits: &[u8], radix: u32| u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let range = fields.next()?;
    let &[_, _, execution, sharing] = fields.next()? else { return None };
    let (offset, _device, inode) = (number(fields.next()?, 16)?, fields.next()?, number(fields.next()?, 10)?);
    let (path, deleted) = without_deletion_mark(fields.next().unwrap_or_default().trim_ascii_start());
    let mut ends = range.split(|&byte| byte == b'-');
    let (start, end) = (number(ends.next()?, 16)?, number(ends.next()?, 16)?);
    Some(Mapping { start, end, offset, inode, path, is_code: execution == b'x', is_shared: sharing == b's', deleted })
}

/// A path as the kernel shows it, and whether its file has been deleted.
pub(super) fn without_deletion_mark(shown: &[u8]) -> (PathBuf, bool) {
    let deleted = shown.strip_suffix(b" (deleted)");
    (OsStr::from_bytes(deleted.unwrap_or(shown)).into(), deleted.is_some())
}
