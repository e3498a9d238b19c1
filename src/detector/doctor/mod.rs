//! Works out, without running a program, whether debuggers will see its JIT code.

mod files;
mod late_libraries;
mod machine;
mod unwinders;
mod verdict;

use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::machine::{Debuggers, machine};
use crate::detector::runtimes::Runtime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[serde(rename = "ok")]
    Fine,
    Note,
    Problem,
}

#[derive(Serialize)]
pub struct Remark {
    pub level: Level,
    pub text: String,
    pub fix: Option<String>,
}

impl Level {
    fn remark(self, text: impl Into<String>) -> Remark {
        Remark { level: self, text: text.into(), fix: None }
    }
}

impl Remark {
    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

/// `opened` are the libraries that the program loads with `dlopen`.
pub fn program(program: &Path, opened: &[PathBuf], debuggers: &Debuggers) -> Result<Vec<Remark>, String> {
    let mut remarks = Vec::new();
    let files = files::load_order(program, opened, &mut remarks)?;
    let named = program.file_name().and_then(|name| name.to_str());
    let runtime = Runtime::among(files.iter().map(|file| file.name.as_str()).chain(named));
    remarks.extend(runtime.map(switches).into_iter().flatten());
    remarks.extend(verdict::stripped(&files));
    let verdicts = verdict::judge(&files, debuggers.gdb_version());
    if !verdicts.is_empty() {
        remarks.extend(verdicts);
    } else if late_libraries::may_hide_a_jit(&files[0], runtime) {
        remarks.push(late_libraries::remark(program, &files));
    } else {
        remarks.push(verdict::no_jit(&files[0], runtime));
    }
    remarks.extend(unwinders::judge(&files));
    Ok(remarks)
}

fn switches(runtime: &Runtime) -> [Remark; 4] {
    let name = format!("this is {}", runtime.name);
    [name, runtime.for_debuggers(), runtime.for_perf(), runtime.limits.to_owned()].map(|text| Level::Note.remark(text))
}
