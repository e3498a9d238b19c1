//! What an output may replace. A forgotten argument, as in `--html *.trace`, makes an input the output.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use jitsan::detector::trace::file;
use jitsan::text;
use object::elf::{ELFMAG, ET_CORE, ET_REL};

use crate::exit::CliError;
use crate::saved::Outline;

/// Where an ELF file has its `e_type`.
const ELF_TYPE: usize = 16;

/// What a file holds, or is to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Trace,
    JsonReport,
    Core,
    Program,
    Object,
    /// Anything that jitsan cannot read back or run, such as a page. Any output may replace it.
    Other,
}

impl Kind {
    fn of(path: &Path) -> io::Result<Self> {
        // Reading a pipe would wait, or take what is in it.
        if !fs::metadata(path)?.is_file() {
            return Ok(Self::Other);
        }
        let mut start = Vec::new();
        text::reader(File::open(path)?).take(64).read_to_end(&mut start)?;
        let is_elf_type = |wanted: u16| start.get(ELF_TYPE..ELF_TYPE + 2) == Some(&wanted.to_le_bytes());
        Ok(if start.starts_with(file::MAGIC) {
            Self::Trace
        } else if start.starts_with(&ELFMAG) && is_elf_type(ET_CORE.0) {
            Self::Core
        } else if start.starts_with(&ELFMAG) && is_elf_type(ET_REL.0) {
            Self::Object
        } else if start.starts_with(&ELFMAG) || start.starts_with(b"#!") {
            Self::Program
        } else if outline(path).is_some() {
            Self::JsonReport
        } else {
            Self::Other
        })
    }
}

fn outline(path: &Path) -> Option<Outline> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    serde_json::from_reader(BufReader::new(text::reader(File::open(path).ok()?))).ok().filter(Outline::is_report)
}

/// Refuses to replace a file with one of another kind.
pub fn refuse_other_kind(path: &Path, new: Kind) -> Result<(), CliError> {
    let what = match Kind::of(path).unwrap_or(Kind::Other) {
        old if old == new => return Ok(()),
        Kind::Other => return Ok(()),
        Kind::Trace => "a trace",
        Kind::JsonReport => "a JSON report",
        Kind::Core => "a core",
        Kind::Program => "a program",
        Kind::Object => "an object file",
    };
    let cure = "name another file for the output, or delete this one first";
    Err(CliError::own(format!("{} is {what}, and would be overwritten; {cure}", path.display())))
}

/// Refuses `--json *.json`, in which one run's report would give way to the sum of the others.
pub fn refuse_first_of_glob(json: &Path, inputs: &[&PathBuf]) -> Result<(), CliError> {
    let words = Vec::from_iter(std::env::args_os().map(PathBuf::from));
    let is_slip = |[option, output, next]: &[PathBuf; 3]| {
        option == "--json" && output == json && inputs.contains(&next) && may_share_a_glob(output, next)
    };
    if words.array_windows().any(is_slip) && outline(json).is_some_and(|report| !report.is_derived()) {
        let name = json.display();
        return Err(CliError::own(format!(
            "{name} looks like one of the reports to read, and would be overwritten; if it is the output, write \
             --json={name}"
        )));
    }
    Ok(())
}

/// Shells sort what a glob matches: by bytes in the C locale, and in most others by letters and digits alone.
fn may_share_a_glob(first: &Path, second: &Path) -> bool {
    let letters = |path: &Path| path.to_string_lossy().to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
    first.extension() == second.extension()
        && (first.as_os_str() < second.as_os_str() || letters(first) < letters(second))
}
