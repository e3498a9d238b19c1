//! Rewrites a command line as LLVM's tools take it into one that clap takes.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use clap::{Arg, Args, Command};
use jitsan::runner::{is_mlir_file, llvm_option_needs_value};
use jitsan::text;

use super::Arguments;
use crate::exit::CliError;
use crate::files::cannot_read;

/// The options of lli that choose how it does its work and not what the program does, and whether each needs a value.
const IGNORED: [(&str, bool); 9] = [
    ("code-model", true),
    ("disable-lazy-compilation", false),
    ("emulated-tls", false),
    ("enable-cache-manager", false),
    ("force-interpreter", false),
    ("jit-linker", true),
    ("lljit-platform", true),
    ("per-module-lazy", false),
    ("relocation-model", true),
];

/// `-shared-libs` gains a dash, `--O2` loses one, `@FILE` becomes its words, and an option that is empty or off goes.
/// An option of LLVM's own becomes the value of `--llvm-option`.
pub fn respell(mut words: Vec<OsString>) -> Result<Vec<OsString>, CliError> {
    let for_program = words.split_off(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let command = Arguments::augment_args(Command::new("run"));
    let option = |name: &str| {
        let has_name = |it: &&Arg| {
            it.get_long().into_iter().chain(it.get_all_aliases().into_iter().flatten()).any(|it| it == name)
        };
        command.get_arguments().find(has_name)
    };
    let takes_value = |word: &OsString| {
        let name = word.to_str().and_then(|word| word.strip_prefix('-')).map(|name| name.trim_start_matches('-'));
        name.and_then(option).is_some_and(|it| it.get_action().takes_values() && !it.is_require_equals_set())
    };
    let is_long = |name: &str| {
        option(name).is_some()
            || name == "help"
            || name.starts_with("enable-")
            || !name.starts_with(['e', 'g', 'h', 'O'])
    };
    let mut respelt = Vec::new();
    let mut words = with_response_files(words, takes_value)?.into_iter();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        let Some(bare) = text.strip_prefix("--").or(text.strip_prefix('-')) else {
            respelt.push(word);
            continue;
        };
        let (name, value) = bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value)));
        let is_level = matches!(name, "O0" | "O1" | "O2" | "O3");
        let is_ours = is_level || option(name).is_some() || ["g", "h", "help", "O"].contains(&name);
        let ignored = IGNORED.iter().find(|(ignored, _)| *ignored == name).map(|&(_, needs_value)| needs_value);
        let is_a_value = respelt.last().is_some_and(takes_value);
        if !is_ours
            && !is_a_value
            && let Some(needs_value) = ignored.or_else(|| llvm_option_needs_value(name))
        {
            let next = if needs_value && value.is_none() { words.next() } else { None };
            let value = next.map(|value| format!("={}", value.display())).unwrap_or_default();
            respelt.extend(ignored.is_none().then(|| format!("--llvm-option={text}{value}").into()));
            continue;
        }
        let is_switch = is_level || option(name).is_some_and(|option| !option.get_action().takes_values());
        match value.map(str::to_ascii_lowercase).as_deref() {
            Some("") if option(name).is_some() && !["e", "entry-function", "entry-point-result"].contains(&name) => {}
            Some("0" | "false") if is_switch => {}
            None | Some("1" | "true") if is_switch => {
                respelt.push(format!("{}{name}", if is_level { "-" } else { "--" }).into())
            }
            // clap would take `-enable-thing` for `-e nable-thing`, and call `-unknown` an unexpected `-u`.
            _ if !text.starts_with("--") && !is_a_value && !name.is_empty() && is_long(name) => {
                respelt.push([OsString::from("-"), word].into_iter().collect());
            }
            _ => respelt.push(word),
        }
    }
    Ok([respelt, for_program].concat())
}

/// As in LLVM's tools, an `@` word that names no file stays as it is. So does one after a file that is not MLIR, since
/// it is an argument for that program.
fn with_response_files(
    words: Vec<OsString>,
    takes_value: impl Fn(&OsString) -> bool,
) -> Result<Vec<OsString>, CliError> {
    let follows_a_program = |before: &[OsString]| {
        let operands = (0..before.len()).filter(|&index| index == 0 || !takes_value(&before[index - 1]));
        let mut files = operands.map(|index| Path::new(&before[index])).filter(|path| path.is_file());
        files.any(|file| is_mlir_file(file).is_ok_and(|is_mlir| !is_mlir))
    };
    let mut expanded = Vec::new();
    for word in words {
        let file = word.to_str().and_then(|word| word.strip_prefix('@')).map(Path::new);
        match file.filter(|it| it.is_file() && !follows_a_program(&expanded)) {
            Some(file) => expanded.extend(read_words(file)?.into_iter().map(OsString::from_vec)),
            None => expanded.push(word),
        }
    }
    Ok(expanded)
}

fn read_words(file: &Path) -> Result<Vec<Vec<u8>>, CliError> {
    let bytes = fs::read(file).map_err(|why| cannot_read(file, why))?;
    shlex::bytes::split(&text::decode(&bytes)).ok_or_else(|| cannot_read(file, "a quote is not closed"))
}
