//! The advice for a program that has no JIT of its own, and opens libraries as it runs.

use std::path::Path;

use super::files::ProgramFile;
use super::{Level, Remark};
use crate::detector::protocol::gdb::HOOK;
use crate::detector::protocol::unwind::REGISTER_FRAME;
use crate::detector::runtimes::Runtime;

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

/// Whether the program's JIT may be in a library that it has yet to open.
///
/// One that registers unwind tables has a JIT of its own, whatever it opens.
pub(super) fn may_hide_a_jit(program: &ProgramFile, runtime: Option<&Runtime>) -> bool {
    let imports = |name| program.binary.import_slot(name).is_some();
    runtime.map_or(imports("dlopen") && !imports(REGISTER_FRAME), |runtime| runtime.loads_hook_later)
}

/// `program` is as the user has named it. The first of the `files` is that file or its interpreter.
pub(super) fn remark(program: &Path, files: &[ProgramFile]) -> Remark {
    let executable = &files[0];
    let text = format!(
        "the files prove nothing: {} opens libraries later or starts other programs, and no file that it starts with defines {HOOK}",
        executable.name
    );
    let mut fix = format!("`jitsan check --require gdb -- {} ...` follows whatever is opened", quoted(program));
    if files.iter().any(|file| file.binary.import_slot("dlopen").is_some()) {
        let (path, folders) = (quoted(&executable.path), library_folders(&executable.path).join(" "));
        let search = format!("grep -rlZ --include='*.so*' {HOOK} {folders} | xargs -0 jitsan doctor {path}");
        fix += &format!(". To ask about the libraries that are installed, run `{search}`");
    }
    Level::Note.remark(text).fix(fix)
}
