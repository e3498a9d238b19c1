//! The advice for a program that has no JIT of its own, and opens libraries as it runs.

use std::path::Path;

use super::files::ProgramFile;
use super::{Level, Remark};
use crate::detector::protocol::gdb::HOOK;
use crate::detector::protocol::unwind::REGISTER_FRAME;

/// Where a program's libraries usually are. For Python, that is the environment that its link is in.
fn library_folders(program: &Path) -> Vec<String> {
    let folder = program.parent().unwrap_or(program);
    let prefix = folder.parent().filter(|_| folder.ends_with("bin"));
    let mut folders = vec![prefix.map_or(folder.to_owned(), |prefix| prefix.join("lib"))];
    if prefix == Some(Path::new("/usr")) {
        folders.push("/usr/local/lib".into());
    }
    folders.iter().map(|folder| quoted(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })).collect()
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

/// `None` unless the program, or a library that is its interpreter, calls `dlopen`. One that registers unwind tables
/// has a JIT of its own, whatever it opens.
pub(super) fn judge(files: &[ProgramFile]) -> Option<Remark> {
    let (program, is_interpreter) = (&files[0], |file: &&ProgramFile| file.name.starts_with("libpython"));
    if program.binary.import_slot(REGISTER_FRAME).is_some() {
        return None;
    }
    files
        .iter()
        .take(1)
        .chain(files.iter().filter(is_interpreter))
        .find(|it| it.binary.import_slot("dlopen").is_some())?;
    let text = format!(
        "{} opens libraries later with dlopen, and its JIT is probably in one of those: no file that it starts with \
         defines {HOOK}, so as yet gdb and lldb will not see any JIT code",
        program.name
    );
    let (path, folders) = (quoted(&program.path), library_folders(&program.path).join(" "));
    let search = format!("grep -rlZ --include='*.so*' {HOOK} {folders} | xargs -0 jitsan doctor {path}");
    Some(Level::Problem.remark(text).fix(format!(
        "find that library and name it after the program: `{search}`. `jitsan check -- {path} ...` follows whatever \
         is opened"
    )))
}
