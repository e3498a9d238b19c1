//! Decides whether a file on disk is the one that a core's process had mapped. Any other would give wrong names.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use crate::elf::Header;

/// Linkers put the note in a file's first page, so that cores have it.
fn build_id(start: &[u8]) -> Option<&[u8]> {
    let segments = Header::parse(start).ok()?.program_headers(LE, start).ok()?;
    let mut notes = segments.iter().filter_map(|segment| segment.notes(LE, start).ok()?).flatten().flatten();
    notes.find(|it| it.name() == elf::ELF_NOTE_GNU && it.n_type(LE) == elf::NT_GNU_BUILD_ID).map(|note| note.desc())
}

/// `mapped` is the first page of the file as the core has it, and `dumped` is when the core was written.
pub(super) fn verify(file: &File, mapped: &[u8], dumped: SystemTime) -> io::Result<()> {
    let mut found = vec![0; mapped.len()];
    file.read_at(&mut found, 0)?;
    let why = match (build_id(mapped), build_id(&found)) {
        (Some(then), Some(now)) if then == now => return Ok(()),
        (None, None) if found == mapped && file.metadata()?.modified()? <= dumped => return Ok(()),
        (None, _) => "it has no build id in the core, and has changed since".to_owned(),
        (Some(then), now) => format!(
            "its build id differs: the core has {}, and the file has {}",
            hex::encode(then),
            now.map_or("none".to_owned(), hex::encode)
        ),
    };
    Err(io::Error::other(format!("{why}. Put the original beside the core")))
}
