//! A command line with its environment and its folder.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Invocation {
    pub words: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub folder: PathBuf,
}

impl Invocation {
    pub fn with(&self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut longer = self.clone();
        longer.words.extend(words.into_iter().map(Into::into));
        longer
    }

    /// If an `env` in the command sets the variable, that word is changed, since it would win.
    pub fn setting(mut self, name: &str, value: impl Into<String>) -> Self {
        let assignment = format!("{name}=");
        self.environment.retain(|(other, _)| other != name);
        match self.words.iter_mut().rfind(|word| word.starts_with(&assignment)) {
            Some(word) => *word = assignment + &value.into(),
            None => self.environment.push((name.to_owned(), value.into())),
        }
        self
    }

    /// It must have a word.
    pub fn to_command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).envs(self.environment.iter().cloned()).current_dir(&self.folder);
        command
    }

    /// The value that the program will see, also if an `env` in the command sets it.
    pub fn variable(&self, name: &str) -> Option<String> {
        let in_words = self.words.iter().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let own = self.environment.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str());
        in_words.or(own).map(str::to_owned).or(env::var(name).ok())
    }

    /// Adds to the end of a list with colons, such as `GLIBC_TUNABLES`.
    pub fn extending(self, name: &str, more: &str) -> Self {
        let before = self.variable(name).filter(|before| !before.is_empty());
        self.setting(name, before.map_or(more.to_owned(), |before| format!("{before}:{more}")))
    }

    /// The file that the word at `index` names. Behind a loader, a program need not be executable.
    pub fn locate(&self, index: usize) -> Option<PathBuf> {
        match self.words.get(index)? {
            path if path.contains('/') => Some(self.folder.join(path)).filter(|path| path.is_file()),
            name => which::which_in(name, env::var_os("PATH"), &self.folder).ok(),
        }
    }

    /// As a line for a shell that is in `here`.
    pub fn for_shell(&self, here: &Path) -> Option<String> {
        let quote = |word: &str| shlex::try_quote(word).ok().map(String::from);
        let mut parts = Vec::new();
        if self.folder != here {
            parts.push(format!("cd {} &&", quote(self.folder.to_str()?)?));
        }
        for (name, value) in &self.environment {
            parts.push(format!("{name}={}", quote(value)?));
        }
        for (index, word) in self.words.iter().enumerate() {
            // After the first word an `=` means nothing, and options read better bare.
            let is_plain = index > 0 && word.split('=').all(|part| quote(part).as_deref() == Some(part));
            parts.push(if is_plain { word.clone() } else { quote(word)? });
        }
        Some(parts.join(" "))
    }
}
