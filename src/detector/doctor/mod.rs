//! Works out, without running a program, whether debuggers will see its JIT code.

mod files;
mod late_libraries;
mod machine;
mod unwinders;
mod verdict;

use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::machine::{Debuggers, machine};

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
    remarks.extend(verdict::judge(&files, debuggers.gdb_version()));
    remarks.extend(unwinders::judge(&files));
    Ok(remarks)
}
