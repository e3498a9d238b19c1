//! The files that a JIT writes on request, for other tools.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::error::Error;

/// Names are cut to this, well within what a file's name may be.
const NAME_LIMIT: usize = 100;

/// Writes an object into `folder` under its source's name and a hash, so that two sources of one name both survive.
pub(super) fn dump_object(folder: &Path, name: &str, object: &[u8]) -> Result<(), Error> {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
    let name: String = name.rsplit('/').next().unwrap_or(name).chars().take(NAME_LIMIT).map(plain).collect();
    let path = folder.join(format!("{name}-{}.o", &blake3::hash(object).to_hex()[..16]));
    let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, object));
    written.map_err(|cause| Error::Io { path, cause })
}

/// Adds functions to the map in which `perf report` looks up this process's JIT code.
pub(super) fn extend_perf_map<'a>(functions: impl IntoIterator<Item = (&'a [u8], Range<u64>)>) -> Result<(), Error> {
    // An alias would give one address two names.
    let mut functions = Vec::from_iter(functions.into_iter().filter(|(_, code)| !code.is_empty()));
    functions.sort_by_key(|(_, code)| code.start);
    functions.dedup_by_key(|(_, code)| code.start);
    // perf drops a name of under three characters.
    let line = |(name, code): (&[u8], Range<u64>)| {
        format!("{:x} {:x} {:3}\n", code.start, code.end - code.start, String::from_utf8_lossy(name).replace('\n', " "))
    };
    let lines: String = functions.into_iter().map(line).collect();
    // perf fixes the path, and anyone may have put a link there.
    let path = PathBuf::from(format!("/tmp/perf-{}.map", std::process::id()));
    let file: io::Result<File> = File::options().create(true).append(true).custom_flags(libc::O_NOFOLLOW).open(&path);
    file.and_then(|mut file| file.write_all(lines.as_bytes())).map_err(|cause| Error::Io { path, cause })
}
