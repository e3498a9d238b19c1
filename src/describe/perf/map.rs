//! The map in which `perf report` looks up this process's JIT code.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::Function;
use crate::describe::Error;

pub(super) fn append(functions: &[Function]) -> Result<(), Error> {
    // perf drops a name of under three characters.
    let line =
        |Function { name, code, .. }: &Function| format!("{:x} {:x} {name:3}\n", code.start, code.end - code.start);
    let lines: String = functions.iter().map(line).collect();
    // perf fixes the path, and anyone may have put a link there.
    let path = PathBuf::from(format!("/tmp/perf-{}.map", std::process::id()));
    let file = File::options().create(true).append(true).custom_flags(libc::O_NOFOLLOW).open(&path);
    file.and_then(|mut file| file.write_all(lines.as_bytes())).map_err(|cause| Error::Io { path, cause })
}
