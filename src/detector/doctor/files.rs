//! The files that a program loads, and what each has to do with the two symbols.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use memchr::memmem;

use super::{Level, Remark, machine};
use crate::detector::arch::{COPY_RELOCATIONS, DYNAMIC_LINKER};
use crate::detector::protocol::gdb::{DESCRIPTOR, HOOK};
use crate::detector::symbolize::{Binaries, Binary, Debugger, Symbol};

/// Text that only the debugger support of one JIT or another has, and that stripping leaves.
const SIGNS_OF_A_JIT: [&str; 3] = ["GDBJITRegistrationListener", "gdb_jit_int.rs", "gdbjit"];

/// One of the two symbols, in one file.
pub(super) struct SymbolLinkage {
    /// Local ones come first.
    pub definitions: Vec<Symbol>,
    /// Why gdb and lldb do not find them, unless they do.
    hidden: [Option<&'static str>; 2],
    pub exported: bool,
    pub version: Option<Vec<u8>>,
    /// The file's code takes whichever definition the dynamic linker finds first.
    pub looked_up: bool,
    /// It has been moved here from a library, by a copy relocation.
    pub copied: bool,
}

impl SymbolLinkage {
    fn of(binary: &Binary, name: &str) -> Self {
        Self {
            definitions: binary.definitions(name),
            hidden: [
                binary.why_hidden_from(Debugger::Gdb, name),
                (binary.has_only_compressed(name) && machine::lldb_lacks_lzma())
                    .then_some("it is in .gnu_debugdata, and this lldb was built without LZMA")
                    .or(binary.why_hidden_from(Debugger::Lldb, name)),
            ],
            exported: binary.exports(name),
            version: binary.version_of(name),
            looked_up: binary.import_slot(name).is_some() && !binary.imports_weakly(name),
            copied: binary.relocation(name, COPY_RELOCATIONS).is_some(),
        }
    }

    pub fn why_hidden_from(&self, debugger: Debugger) -> Option<&'static str> {
        self.hidden[debugger as usize].filter(|_| !self.definitions.is_empty())
    }

    pub fn is_found_by(&self, debugger: Debugger) -> bool {
        !self.definitions.is_empty() && self.why_hidden_from(debugger).is_none()
    }
}

pub(super) struct ProgramFile {
    pub name: String,
    /// As it was named, with its links not followed.
    pub path: PathBuf,
    pub binary: Arc<Binary>,
    pub is_systems: bool,
    /// Where the dynamic linker looks for its symbols, in order: among the program's files, and then, if it came by
    /// `dlopen`, among those of the library that was opened. `RTLD_DEEPBIND` puts the latter first.
    pub scope: Vec<usize>,
    /// Its hook is there, and its own code has no way to it.
    pub hook_is_idle: bool,
    pub hook: SymbolLinkage,
    pub descriptor: SymbolLinkage,
    pub is_stripped: bool,
    pub seems_a_jit: bool,
    pub has_our_registry: bool,
}

fn open(path: &Path, is_library: bool, binaries: &mut Binaries) -> Result<ProgramFile, String> {
    let failure = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", path.display());
    let real = fs::canonicalize(path).map_err(|why| failure(&why))?;
    let file = real.is_file().then(|| File::open(&real)).ok_or_else(|| failure(&"it is not a file"))?;
    let binary = file
        .and_then(|file| binaries.open(&file, &real, if is_library { path } else { &real }))
        .map_err(|why| failure(&why))?;
    let binary = binary.ok_or_else(|| failure(&"it is not an ELF executable or library"))?;
    let has = |text: &str| memmem::find(binary.bytes(), text.as_bytes()).is_some();
    let (hook, is_stripped) = (SymbolLinkage::of(&binary, HOOK), !binary.has_local_symbols());
    Ok(ProgramFile {
        name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        path: path.to_owned(),
        is_systems: binary.is_systems(),
        scope: Vec::new(),
        hook_is_idle: !hook.looked_up && matches!(hook.definitions[..], [only] if !binary.may_refer_to(only.address)),
        seems_a_jit: is_stripped && hook.definitions.is_empty() && SIGNS_OF_A_JIT.into_iter().any(has),
        // The name of the function that it looks for in its own library.
        has_our_registry: has("jitsan_own_symbols"),
        hook,
        descriptor: SymbolLinkage::of(&binary, DESCRIPTOR),
        is_stripped,
        binary,
    })
}

/// A bare name is looked for here and then on the path. A script stands for its interpreter.
fn executable(program: &Path, remarks: &mut Vec<Remark>) -> PathBuf {
    let on_path = |name: &Path| which::which(name).ok().filter(|_| !name.exists()).unwrap_or(name.to_owned());
    let (program, mut start) = (on_path(program), Vec::new());
    if program.is_file() {
        // Opening it again gives the error.
        let _ = File::open(&program).and_then(|file| file.take(256).read_to_end(&mut start));
    }
    let start = String::from_utf8_lossy(&start);
    let mut words =
        start.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or_default().split_whitespace();
    let Some(interpreter) = words.find(|word| !word.ends_with("/env") && !word.starts_with('-')) else {
        return program;
    };
    remarks.push(Level::Note.remark(format!("it is a script, so this is about its interpreter, {interpreter}")));
    on_path(Path::new(interpreter))
}

/// The libraries that `file` is linked with, in the order in which symbols are looked for.
///
/// The dynamic linker does not search for a library that it has `loaded` already.
fn linked(file: &Path, loaded: &[PathBuf], remarks: &mut Vec<Remark>) -> Vec<PathBuf> {
    // Asked for a list, the system's dynamic linker runs none of the program, whatever linker that names.
    let mut list = Command::new(DYNAMIC_LINKER);
    list.arg(fs::canonicalize(file).unwrap_or(file.to_owned()))
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .stdin(Stdio::null());
    let Ok(output) = list.output() else {
        remarks.push(
            Level::Note.remark(format!("its libraries were not looked at, since {DYNAMIC_LINKER} cannot be run")),
        );
        return Vec::new();
    };
    let mut found = Vec::new();
    for line in String::from_utf8_lossy(&output.stdout).lines().map(str::trim) {
        let name = line.split(" => ").next().unwrap_or(line);
        if let Some(known) = loaded.iter().find(|path| path.file_name().is_some_and(|it| it == name)) {
            found.push(known.clone());
            continue;
        }
        if line.ends_with(" => not found") {
            remarks
                .push(Level::Problem.remark(format!("{name} is not found")).fix("put its folder in LD_LIBRARY_PATH"));
        }
        let path = line.rsplit_once(" (0x").and_then(|(start, _)| start.rsplit(" => ").next());
        found.extend(path.filter(|path| path.contains('/')).map(PathBuf::from));
    }
    found
}

/// Whether the files that are `known` open `library` with `RTLD_DEEPBIND`, if that changes whose symbols it uses.
///
/// The flag is an argument, so this goes by the constants at their calls of `dlopen`.
fn binds_deep(known: &[ProgramFile], library: &[ProgramFile], remarks: &mut Vec<Remark>) -> bool {
    let has_own = |symbol: &SymbolLinkage| symbol.looked_up && symbol.exported;
    let library = library.iter().find(|file| has_own(&file.hook) || has_own(&file.descriptor));
    let Some(library) = library.filter(|_| known.iter().any(|file| file.hook.exported || file.descriptor.exported))
    else {
        return false;
    };
    let openers = known.iter().enumerate().filter(|&(index, file)| index == 0 || !file.is_systems);
    let calls: Vec<_> =
        openers.flat_map(|(_, file)| file.binary.dlopen_flags().into_iter().map(move |it| (file, it))).collect();
    let deep = calls.iter().find(|(_, flags)| flags.is_some_and(|it| it.cast_signed() & libc::RTLD_DEEPBIND != 0));
    let name = &library.name;
    if let Some((opener, _)) = deep {
        let text =
            format!("{} calls dlopen with RTLD_DEEPBIND, so {name} is taken to use its own symbols", opener.name);
        remarks.push(Level::Note.remark(text));
    } else if calls.is_empty() || calls.iter().any(|(_, flags)| flags.is_none()) {
        let text = format!(
            "{name} is taken to be opened without RTLD_DEEPBIND. With it, the library uses its own symbols, and \
             debuggers may miss its code; jitsan check tells which"
        );
        remarks.push(Level::Note.remark(text));
    }
    deep.is_some()
}

pub(super) fn load_order(
    program: &Path,
    opened: &[PathBuf],
    remarks: &mut Vec<Remark>,
) -> Result<Vec<ProgramFile>, String> {
    let (mut files, mut seen, mut binaries) = (Vec::<ProgramFile>::new(), Vec::new(), Binaries::default());
    let mut names = Vec::new();
    for root in [executable(program, remarks)].iter().chain(opened) {
        let mut group = vec![(root.clone(), open(root, !files.is_empty(), &mut binaries)?)];
        // The dynamic linker would run a static executable, having nothing to list.
        let libraries = if group[0].1.binary.needs_libraries() { linked(root, &names, remarks) } else { Vec::new() };
        names.extend(libraries.iter().chain([root]).cloned());
        for library in libraries {
            match open(&library, true, &mut binaries) {
                Ok(loaded) => group.push((library, loaded)),
                Err(why) => remarks.push(Level::Note.remark(why)),
            }
        }
        let (known, mut scope) = (files.len(), Vec::new());
        for (path, loaded) in group {
            let real = fs::canonicalize(path).ok();
            scope.push(seen.iter().position(|other| *other == real).unwrap_or_else(|| {
                files.push(loaded);
                seen.push(real);
                files.len() - 1
            }));
        }
        let programs = files[0].scope.clone();
        let deep = binds_deep(&files[..known], &files[known..], remarks);
        let scope = if deep { [scope, programs] } else { [programs, scope] }.concat();
        files[known..].iter_mut().for_each(|file| file.scope.clone_from(&scope));
    }
    Ok(files)
}
