//! Reads one perf map as it grows. It never changes the file.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use crate::detector::trace::{Address, PerfLine};

/// perf fixes the path of a map, which goes on with the process id.
pub const PATH_PREFIX: &str = "/tmp/perf-";

/// No more than this is read of a map.
pub const MAP_LIMIT: u64 = 256 << 20;
const NAME_LIMIT: usize = 512;

pub fn path(map: u32) -> PathBuf {
    format!("{PATH_PREFIX}{map}.map").into()
}

/// The id in a map's path.
pub fn id_in(path: &[u8]) -> Option<u32> {
    str::from_utf8(path).ok()?.strip_prefix(PATH_PREFIX)?.strip_suffix(".map")?.parse().ok()
}

/// Anyone may have put a link or a pipe there.
fn contents(map: u32) -> Option<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path(map)).ok()?;
    let mut bytes = Vec::new();
    file.metadata().ok().filter(Metadata::is_file)?;
    file.take(MAP_LIMIT).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// What has changed in a map.
pub struct Changes {
    /// It no longer begins with the lines that were given before.
    pub is_replaced: bool,
    pub lines: Vec<PerfLine>,
    pub is_over_limit: bool,
}

pub struct MapFile {
    pub map: u32,
    /// The length and the hash of the whole lines that have been read, or that were there before the process was.
    seen: (usize, u64),
}

impl MapFile {
    /// Call it before the process can have written anything.
    pub fn new(map: u32) -> Self {
        let old = contents(map).unwrap_or_default();
        Self { map, seen: (old.len(), xxh3_64(&old)) }
    }

    /// The file is being emptied, so what is written next is new even if it is the same.
    pub fn start_again(&mut self) {
        self.seen = (0, xxh3_64(&[]));
    }

    /// `None` if there is no file.
    pub fn read(&mut self) -> Option<Changes> {
        let bytes = contents(self.map)?;
        let is_replaced = bytes.get(..self.seen.0).is_none_or(|start| xxh3_64(start) != self.seen.1);
        let whole = &bytes[..memchr::memrchr(b'\n', &bytes).map_or(0, |last| last + 1)];
        let new = whole.get(if is_replaced { 0 } else { self.seen.0 }..).unwrap_or_default();
        self.seen = (whole.len(), xxh3_64(whole));
        let lines = new.split(|&byte| byte == b'\n').filter_map(parse).collect();
        Some(Changes { is_replaced, lines, is_over_limit: bytes.len() as u64 == MAP_LIMIT })
    }
}

/// `START SIZE NAME`, with both numbers in hexadecimal. perf passes over any other line too.
fn parse(line: &[u8]) -> Option<PerfLine> {
    let mut rest = line;
    let mut number = || {
        let (digits, after) = rest
            .trim_ascii_start()
            .split_at_checked(rest.trim_ascii_start().iter().position(u8::is_ascii_whitespace)?)?;
        rest = after;
        let digits = str::from_utf8(digits).ok()?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    let (start, size) = (Address(number()?), number()?);
    let name = rest.trim_ascii();
    Some(PerfLine { start, size, name: String::from_utf8_lossy(&name[..name.len().min(NAME_LIMIT)]).into_owned() })
}
