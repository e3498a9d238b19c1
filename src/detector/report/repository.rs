//! Gives the paths of a report as those of a repository's files, which is how code scanning knows them.

use std::path::{Component, Path, PathBuf};

pub struct Repository {
    root: PathBuf,
    here: PathBuf,
}

impl Repository {
    /// The git repository that `here` is in, or else that folder itself.
    pub fn around(here: PathBuf) -> Self {
        let root = here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here).to_owned();
        Self { root, here }
    }

    /// The path from the root, unless the file is elsewhere. A relative path must lead to a file that exists.
    pub(super) fn path_of(&self, path: &str) -> Option<String> {
        let real = [&self.here, &self.root].into_iter().find_map(|folder| folder.join(path).canonicalize().ok());
        let whole = real.or_else(|| Path::new(path).is_absolute().then(|| without_dots(path.as_ref())))?;
        Some(whole.strip_prefix(&self.root).ok()?.to_str()?.to_owned()).filter(|path| !path.is_empty())
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |path, part| match part {
        Component::ParentDir => path.parent().unwrap_or(&path).to_owned(),
        _ => path.join(part),
    })
}
