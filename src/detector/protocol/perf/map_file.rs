//! Reads one perf map as it grows. It never changes the file.

use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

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
fn contents(map: u32, from: u64) -> Option<Vec<u8>> {
    let mut file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path(map)).ok()?;
    let mut bytes = Vec::new();
    file.metadata().ok().filter(Metadata::is_file)?;
    file.seek(SeekFrom::Start(from)).ok()?;
    file.take(MAP_LIMIT.saturating_sub(from)).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// What has changed in a map.
pub struct Changes {
    /// It no longer begins with the lines that were given before.
    pub is_replaced: bool,
    pub lines: Vec<PerfLine>,
    /// How many other lines there are that are not blank, and the first of them.
    pub unparsed: Option<(u64, String)>,
    pub is_over_limit: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// What has been appended. The rest is taken to be as it was.
    News,
    All,
    /// Also a line that lacks its newline.
    Last,
}

pub struct MapFile {
    pub map: u32,
    /// The length and the hash of the whole lines that have been read, or that were there before the process was.
    seen: usize,
    hasher: Box<Xxh3>,
}

impl MapFile {
    /// One for which all that the file holds is new.
    pub fn unread(map: u32) -> Self {
        Self { map, seen: 0, hasher: Box::default() }
    }

    /// Call it before the process can have written anything.
    pub fn new(map: u32) -> Self {
        let (old, mut hasher) = (contents(map, 0).unwrap_or_default(), Box::<Xxh3>::default());
        hasher.update(&old);
        Self { map, seen: old.len(), hasher }
    }

    /// Has whatever the file holds from now on count as new, even if it is the same.
    pub fn start_again(&mut self) {
        self.seen = 0;
        self.hasher.reset();
    }

    /// `None` if there is no file, or there are no news.
    pub fn read(&mut self, extent: Extent) -> Option<Changes> {
        let from = if extent == Extent::News { self.seen } else { 0 };
        if extent == Extent::News && fs::symlink_metadata(path(self.map)).ok()?.len().min(MAP_LIMIT) <= from as u64 {
            return None;
        }
        let bytes = contents(self.map, from as u64)?;
        let is_replaced =
            extent != Extent::News && bytes.get(..self.seen).is_none_or(|old| xxh3_64(old) != self.hasher.digest());
        if is_replaced {
            self.start_again();
        }
        let new = &bytes[self.seen - from..];
        let (new, rest) = new.split_at(memchr::memrchr(b'\n', new).map_or(0, |last| last + 1));
        self.seen += new.len();
        self.hasher.update(new);
        // perf takes a line's last character for its newline.
        let unfinished = rest.split_last().filter(|_| extent == Extent::Last);

        let (mut lines, mut unparsed) = (Vec::new(), None);
        for line in new.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            match parse(line) {
                Some(line) => lines.push(line),
                None => unparsed.get_or_insert_with(|| (0, text(line))).0 += 1,
            }
        }
        lines.extend(unfinished.and_then(|(_, line)| parse(line)).filter(|line| !line.name.is_empty()));
        Some(Changes {
            is_replaced,
            lines,
            unparsed,
            is_over_limit: extent == Extent::Last && bytes.len() as u64 == MAP_LIMIT,
        })
    }
}

/// `START SIZE NAME`. perf reads each number with `strtoull` in base 16, and then skips one character, whatever it is.
pub fn parse(line: &[u8]) -> Option<PerfLine> {
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    Some(PerfLine { start: Address(start), size, name: text(name) })
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let text = text.strip_prefix(b"0x").or(text.strip_prefix(b"0X")).unwrap_or(text);
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    // Words such as "add" begin with digits too.
    let rest = rest.get(1..).filter(|_| !rest[0].is_ascii_alphabetic()).or(rest.is_empty().then_some(rest))?;
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(NAME_LIMIT)]).into_owned()
}

impl std::fmt::Display for MapFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "perf-{}.map", self.map)
    }
}
