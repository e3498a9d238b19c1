//! A process as a core file records it. What the core leaves out is read from the mapped files, once they are verified.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::Pid;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, elf};

use super::core_notes::{CoreThread, Notes};
use super::live::open_regular;
use super::{Mapping, Memory, Target, identity};
use crate::detector::arch::{self, Registers, SMALLEST_PAGE, USER_ADDRESSES};
use crate::detector::trace::Address;
use crate::elf::Header;

/// Notes take some 12 KB for each thread.
const NOTES_LIMIT: u64 = 1 << 30;

/// The owner of the note in which gdb describes the registers.
const GDB_NOTES: &[u8] = b"GDB";

/// One of the process's mappings.
struct Segment {
    end: u64,
    /// Where the core has its contents, and how much of them it has.
    offset: u64,
    dumped: u64,
    is_code: bool,
}

pub struct CoreFile {
    file: File,
    folder: PathBuf,
    written: SystemTime,
    /// These two go by where each mapping starts.
    segments: BTreeMap<u64, Segment>,
    files: BTreeMap<u64, Mapping>,
    notes: Notes,
    /// gcore leaves no trace of memory that is marked `MADV_DONTDUMP`, where the kernel lists it without its contents.
    is_from_gdb: bool,
    /// What is missing from the end of the core, in words.
    pub cut: Option<String>,
    /// The mapped files that memory has been read from, by where each one's first page is.
    verified: RefCell<HashMap<u64, Option<File>>>,
}

fn cut_short(length: u64, whole: u64) -> String {
    format!("the core file was cut short: it has {length} of {whole} bytes, so check `ulimit -c` and the free space")
}

impl CoreFile {
    /// A mapped file that is not at its old path is looked for in `folder`.
    pub fn open(file: File, folder: &Path) -> io::Result<Self> {
        let (meta, bytes) = (file.metadata()?, ReadCache::new(&file));
        let header = Header::parse(&bytes).ok().filter(|header| header.e_type(LE) == elf::ET_CORE);
        let not_a_core =
            "it is not an ELF core file, or is cut short in its header; a compressed core must be unpacked";
        let header = header.ok_or_else(|| io::Error::other(not_a_core))?;
        if header.e_machine(LE) != arch::MACHINE {
            return Err(io::Error::other(format!("it is not the core of a process on {}", arch::NAME)));
        }
        let headers = header.program_headers(LE, &bytes);
        let headers = headers.map_err(|_| io::Error::other("the core file was cut short inside its headers"))?;
        let end = |header: &elf::ProgramHeader64<LE>| header.p_offset(LE).saturating_add(header.p_filesz(LE));
        let whole = headers.iter().filter(|header| header.p_filesz(LE) > 0).map(end).max().unwrap_or(0);
        let cut = (meta.len() < whole).then(|| cut_short(meta.len(), whole));

        let mut is_from_gdb = false;
        let (mut notes, mut segments, mut noted) = (Notes::default(), BTreeMap::new(), 0_u64);
        for header in headers {
            let (start, (offset, size)) = (header.p_vaddr(LE), header.file_range(LE));
            if header.p_type(LE) == elf::PT_LOAD {
                let (end, is_code) = (start.saturating_add(header.p_memsz(LE)), header.p_flags(LE).contains(elf::PF_X));
                let dumped = size.min(meta.len().saturating_sub(offset)).min(end - start);
                segments.insert(start, Segment { end, offset, dumped, is_code });
            } else if header.p_type(LE) == elf::PT_NOTE {
                noted = noted.saturating_add(size);
                let read = (noted <= NOTES_LIMIT).then(|| header.notes(LE, &bytes).ok()?).flatten().and_then(|all| {
                    all.map(Result::ok).try_for_each(|note| match note? {
                        note if note.name() == elf::ELF_NOTE_CORE => notes.add(note.n_type(LE), note.desc()),
                        note => {
                            is_from_gdb |= note.name() == GDB_NOTES;
                            Some(())
                        }
                    })
                });
                let lost = || cut.as_ref().map(|cut| format!("{cut}. Its threads and files were in the lost part"));
                read.ok_or_else(|| io::Error::other(lost().unwrap_or("its notes are damaged, or over 1 GiB".into())))?;
            }
        }
        if notes.threads.is_empty() || notes.files.is_empty() {
            return Err(io::Error::other("it does not list the process's threads and its mapped files"));
        }
        let files = std::mem::take(&mut notes.files).into_iter().map(|file| (file.start, file)).collect();
        let (folder, written, verified) = (folder.to_owned(), meta.modified()?, RefCell::default());
        Ok(Self { file, folder, written, segments, files, notes, is_from_gdb, cut, verified })
    }

    pub fn threads(&self) -> &[CoreThread] {
        &self.notes.threads
    }

    pub fn process(&self) -> Pid {
        self.notes.process.unwrap_or(self.notes.threads[0].tid)
    }

    fn segment_at(&self, at: u64) -> Option<(u64, &Segment)> {
        self.segments.range(..=at).next_back().map(|(&start, it)| (start, it)).filter(|(_, it)| at < it.end)
    }

    fn file_at(&self, at: u64) -> Option<&Mapping> {
        self.files.range(..=at).next_back().map(|(_, file)| file).filter(|file| at < file.end)
    }

    /// Reads from the core alone, up to the end of one segment.
    fn read_dumped(&self, at: u64, buffer: &mut [u8]) -> Option<usize> {
        let (start, segment) = self.segment_at(at)?;
        let length = segment.dumped.checked_sub(at - start).filter(|&left| left > 0)?.min(buffer.len() as u64);
        self.file.read_at(&mut buffer[..length as usize], segment.offset + (at - start)).ok()
    }

    /// Reads code that the core leaves out from its file. Data may have been written to, and cut from the core.
    fn read_mapped(&self, at: u64, buffer: &mut [u8]) -> Option<usize> {
        let mapping = self.file_at(at).filter(|mapping| self.is_code(mapping))?;
        let (mut verified, length) = (self.verified.borrow_mut(), (mapping.end - at).min(buffer.len() as u64));
        let file = verified.entry(self.start_of(mapping)?).or_insert_with(|| self.original(mapping).ok());
        file.as_ref()?.read_at(&mut buffer[..length as usize], mapping.offset.checked_add(at - mapping.start)?).ok()
    }

    /// Where the first page of a mapping's file is.
    fn start_of(&self, mapping: &Mapping) -> Option<u64> {
        let mut below = self.files.range(..=mapping.start).rev().take_while(|(_, it)| it.path == mapping.path);
        below.find(|(_, it)| it.offset == 0).map(|(&start, _)| start)
    }

    fn first_page(&self, mapping: &Mapping) -> Option<Vec<u8>> {
        let mut page = vec![0; SMALLEST_PAGE as usize];
        (self.read_dumped(self.start_of(mapping)?, &mut page)? == page.len()).then_some(page)
    }

    /// gcore has no segment for a mapping that it leaves out, and so does not say whether that can be run.
    fn is_code(&self, mapping: &Mapping) -> bool {
        let is_elf = self.first_page(mapping).map(|page| page.starts_with(&elf::ELFMAG));
        match self.segment_at(mapping.start) {
            Some((_, segment)) => segment.is_code && is_elf != Some(false),
            None => is_elf == Some(true),
        }
    }

    /// Whether a mapping that the core leaves out begins after the start of its file's code.
    ///
    /// So does the gap between two segments, which is mapped from the next offset, and would give a wrong load address.
    fn is_past_start_of_code(&self, mapping: &Mapping) -> bool {
        let Some(page) = self.first_page(mapping).filter(|_| self.segment_at(mapping.start).is_none()) else {
            return false;
        };
        let headers = Header::parse(&*page).and_then(|header| header.program_headers(LE, &*page)).unwrap_or_default();
        let code = headers.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD && it.p_flags(LE).contains(elf::PF_X));
        code.map(|segment| segment.p_offset(LE)).max().is_some_and(|start| start < mapping.offset)
    }

    fn original(&self, mapping: &Mapping) -> io::Result<File> {
        let unverifiable = || io::Error::other("the core lacks its first page, so its build id cannot be compared");
        let page = self.first_page(mapping).ok_or_else(unverifiable)?;
        let open = |path: &Path| {
            let file = open_regular(path)?;
            identity::verify(&file, &page, self.written).map(|()| file)
        };
        let beside = self.folder.join(mapping.path.file_name().unwrap_or_default());
        open(&mapping.path).or_else(|why| {
            let is_absent = |why: &io::Error| why.kind() == io::ErrorKind::NotFound;
            open(&beside).map_err(|other| match (is_absent(&why), is_absent(&other)) {
                (true, true) => io::Error::other("it is not there. Put it beside the core"),
                (true, false) => other,
                (false, _) => why,
            })
        })
    }
}

impl Memory for CoreFile {
    fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len()
            && let Some(at) = at.0.checked_add(done as u64)
            && let rest = &mut buffer[done..]
            && let Some(length @ 1..) = self.read_dumped(at, rest).or_else(|| self.read_mapped(at, rest))
        {
            done += length;
        }
        done
    }

    fn lacks(&self, range: &Range<Address>) -> bool {
        let mut at = range.start.0;
        while at < range.end.0 {
            match self.segment_at(at) {
                Some((start, segment)) if start + segment.dumped < segment.end.min(range.end.0) => return true,
                Some((_, segment)) => at = segment.end,
                None => return self.file_at(at).is_some() || (self.is_from_gdb && USER_ADDRESSES.contains(&at)),
            }
        }
        false
    }

    fn is_gone(&self) -> bool {
        false
    }
}

impl Target for CoreFile {
    fn stopped(&self, _: Pid) {}

    fn last_stopped(&self) -> Pid {
        self.process()
    }

    fn refusal(&self) -> Option<io::Error> {
        None
    }

    fn mappings(&self, _: Pid) -> io::Result<Vec<Mapping>> {
        // A JIT's code may be in a file too, which is then no ELF file.
        let file = |file: &Mapping| {
            let is_executable = self.segment_at(file.start).is_some_and(|(_, segment)| segment.is_code);
            let is_binary = self.is_code(file) && !self.is_past_start_of_code(file);
            Mapping { is_code: is_binary || is_executable, is_shared: is_executable && !is_binary, ..file.clone() }
        };
        let anonymous = self.segments.iter().filter(|&(&start, _)| self.file_at(start).is_none());
        let anonymous = anonymous.map(|(&start, &Segment { end, is_code, .. })| {
            let is_kernels = Some(Address(start)) == self.vdso(self.process()) || !USER_ADDRESSES.contains(&start);
            Mapping { start, end, is_code, path: if is_kernels { "[vdso]" } else { "" }.into(), ..Mapping::default() }
        });
        Ok(self.files.values().map(file).chain(anonymous).collect())
    }

    fn open(&self, _: Pid, mapping: &Mapping) -> io::Result<File> {
        self.original(mapping)
    }

    fn open_named(&self, _: Pid, _: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn executable(&self, _: Pid) -> Option<PathBuf> {
        Some(self.file_at(self.notes.auxiliary(libc::AT_ENTRY)?)?.path.clone())
    }

    fn vdso(&self, _: Pid) -> Option<Address> {
        self.notes.auxiliary(libc::AT_SYSINFO_EHDR).map(Address)
    }

    fn command(&self, _: Pid) -> Vec<String> {
        self.notes.command.clone()
    }

    fn thread_name(&self, _: Pid) -> Option<Vec<u8>> {
        None
    }

    fn variable(&self, _: Pid, _: &str) -> Option<String> {
        None
    }

    fn has_own_sandbox(&self, _: Pid) -> bool {
        false
    }

    fn registers(&self, thread: Pid) -> Option<Registers> {
        self.threads().iter().find(|it| it.tid == thread).map(|thread| thread.registers)
    }

    fn write(&self, _: Address, _: &[u8]) -> bool {
        false
    }
}
