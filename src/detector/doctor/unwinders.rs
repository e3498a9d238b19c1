//! Which unwinder a program's tables will go to, and whether it can write a perf map.

use memchr::memmem;

use super::Level::{Fine, Note};
use super::Remark;
use super::files::ProgramFile;
use crate::detector::protocol::perf::PATH_PREFIX;
use crate::detector::protocol::unwind::{REGISTER_FRAME, kind_of};
use crate::detector::trace::UnwinderKind;

pub(super) fn judge(files: &[ProgramFile]) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for file in files {
        let (binary, name) = (&file.binary, &file.name);
        let own =
            kind_of(binary).filter(|_| !binary.exports(REGISTER_FRAME) && binary.address_of(REGISTER_FRAME).is_some());
        let exporter = || file.scope.iter().map(|&index| &files[index]).find(|it| it.binary.exports(REGISTER_FRAME));
        let is_caller = binary.import_slot(REGISTER_FRAME).is_some() && !binary.exports(REGISTER_FRAME);
        let home = if own.is_some() { Some(file) } else { is_caller.then(exporter).flatten() };
        remarks.extend(home.map(|home| match kind_of(&home.binary) {
            Some(kind) => Fine.remark(format!("{name} can register unwind tables with {}, {}", home.name, habit(kind))),
            None => {
                Note.remark(format!("{name} can register unwind tables with {}, which jitsan does not know", home.name))
            }
        }));
        if memmem::find(binary.bytes(), PATH_PREFIX.as_bytes()).is_some() {
            remarks.push(Fine.remark(format!("{name} can write a perf map")));
        }
    }
    remarks
}

fn habit(kind: UnwinderKind) -> &'static str {
    match kind {
        UnwinderKind::OldLibgcc => "a libgcc up to 12: it takes a whole table in one call, with a terminator",
        UnwinderKind::NewLibgcc => {
            "a libgcc from 13 on: it takes a whole table in one call, and fails if given each FDE"
        }
        UnwinderKind::WithoutRegistration => "an unwinder that takes no tables",
        UnwinderKind::Libunwind => "LLVM's libunwind: it takes one FDE in each call, and ignores a whole table",
    }
}
