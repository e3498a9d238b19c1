//! The jitdump from which `perf inject --jit` gets this process's JIT code, with its lines and its frame rules.

#![expect(unsafe_code, reason = "maps the file")]

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, process, ptr};

use nix::sys::resource::{Resource, getrlimit};
use nix::time::ClockId;

use super::{Code, Function, frames};
use crate::arch::{MACHINE, page_size};
use crate::describe::frame_rules;
use crate::dwarf::{self, Lines};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: u32 = 40;

/// The kinds of record. The last two are for the load that follows them.
const LOAD: u32 = 0;
const LINES: u32 = 2;
const RULES: u32 = 4;

#[derive(Default)]
pub struct Dump {
    /// The file is opened for each write, since a program may close descriptors that are not its own.
    path: Option<PathBuf>,
    /// Up to here it has whole records.
    length: u64,
    loads: u64,
    has_failed: bool,
}

impl Dump {
    pub(super) fn append<'a>(
        &mut self,
        functions: &[Function],
        code: &Code<'_>,
        bytes: impl Fn(&Range<u64>) -> &'a [u8],
    ) {
        if !self.has_failed
            && let Err(why) = self.open().and_then(|file| self.write(&file, &self.records(functions, code, bytes)))
        {
            self.has_failed = true;
            let _ = writeln!(io::stderr(), "jitsan: warning: the jitdump ends here, since it cannot be written: {why}");
        }
        self.loads += functions.len() as u64;
    }

    fn open(&mut self) -> io::Result<File> {
        if let Some(path) = &self.path {
            return File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(path);
        }
        let folder = env::var_os("JITDUMPDIR").filter(|it| !it.is_empty()).map_or_else(|| ".".into(), PathBuf::from);
        let folder = std::path::absolute(folder)?;
        let name = format!("jit-{}.dump", process::id());
        let create = |path: PathBuf| {
            File::options().read(true).write(true).create_new(true).open(&path).map(|file| (file, path))
        };
        let (file, path) = match create(folder.join(&name)) {
            // Another JIT in this process may have it, and perf takes no other name.
            Err(why) if why.kind() == ErrorKind::AlreadyExists => {
                create(nix::unistd::mkdtemp(&folder.join("jitsan-XXXXXX"))?.join(name))?
            }
            file => file?,
        };
        self.path = Some(path);
        let words = [MAGIC, 1, HEADER_SIZE, MACHINE.0.into(), 0, process::id()].map(u32::to_ne_bytes);
        self.write(&file, &[words.as_flattened(), &now().to_ne_bytes(), &[0; 8]].concat())?;
        // perf learns of the file from this mapping.
        // SAFETY: the kernel chooses the place, and nothing reads the mapping.
        let marker = unsafe {
            libc::mmap(
                ptr::null_mut(),
                page_size() as usize,
                libc::PROT_READ | libc::PROT_EXEC,
                libc::MAP_PRIVATE,
                file.as_raw_fd(),
                0,
            )
        };
        if marker == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(file) }
    }

    fn write(&mut self, file: &File, records: &[u8]) -> io::Result<()> {
        // A write past this limit would raise SIGXFSZ.
        if self.length + records.len() as u64 > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
            return Err(ErrorKind::FileTooLarge.into());
        }
        file.write_all_at(records, self.length).inspect_err(|_| _ = file.set_len(self.length))?;
        self.length += records.len() as u64;
        Ok(())
    }

    fn records<'a>(&self, functions: &[Function], all: &Code<'_>, bytes: impl Fn(&Range<u64>) -> &'a [u8]) -> Vec<u8> {
        let (lines, time) = (dwarf::with_units(all.image, Lines::of), now());
        let rules =
            all.tables.iter().flat_map(|table| frame_rules::read(table.as_ptr().addr() as u64, table)).flatten();
        let rules = HashMap::<_, _>::from_iter(rules.map(|rules| (rules.code.start, rules)));
        let ids = [process::id(), nix::unistd::gettid().as_raw().cast_unsigned()].map(u32::to_ne_bytes);
        let mut records = Vec::new();
        let mut add = |kind: u32, parts: &[&[u8]]| {
            let size = 16 + parts.iter().map(|part| part.len() as u32).sum::<u32>();
            records.extend([&kind.to_ne_bytes()[..], &size.to_ne_bytes(), &time.to_ne_bytes()].concat());
            parts.iter().for_each(|part| records.extend(*part));
        };
        for (Function { name, code, room_end }, index) in functions.iter().zip(self.loads..) {
            let rows = lines.starting_within(code);
            // perf ends the lines at the last row, so that one is repeated at the end of the code.
            let rows =
                rows.iter().map(|(range, row)| (range.start, row)).chain(rows.last().map(|(_, row)| (code.end, row)));
            let rows = Vec::from_iter(rows.map(|(address, row)| {
                [&words([address])[..], &row.line.to_ne_bytes(), &row.column.to_ne_bytes(), row.file.as_bytes(), &[0]]
                    .concat()
            }));
            if !rows.is_empty() {
                add(LINES, &[&words([code.start, rows.len() as u64]), &rows.concat()]);
            }
            let (size, room) = (code.end - code.start, room_end - code.start);
            if let Some((rules, header_size)) =
                rules.get(&code.start).and_then(|it| frames::behind_code(it, size, room))
            {
                add(RULES, &[&words([rules.len(), header_size, rules.len()].map(|it| it as u64)), &rules]);
            }
            let fields = words([code.start, code.start, size, index]);
            add(LOAD, &[ids.as_flattened(), &fields, name.as_bytes(), &[0], bytes(code)]);
        }
        records
    }
}

fn words<const N: usize>(words: [u64; N]) -> Vec<u8> {
    words.map(u64::to_ne_bytes).concat()
}

fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_nanos() as u64)
}
