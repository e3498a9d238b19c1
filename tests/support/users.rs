//! Runs jitsan with more privileges or fewer. Tests that are not root use `sudo` for that.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use super::{JITSAN, command, public_folder, stdout};

#[derive(Clone, Copy, Debug)]
pub enum User {
    Root,
    /// As in a container with the default capabilities.
    RootWithoutPtrace,
    Nobody,
}

pub const EVERY_USER: [User; 3] = [User::Root, User::RootWithoutPtrace, User::Nobody];

impl User {
    pub fn command(self, program: &str) -> Command {
        let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
        let mut setpriv = if is_root { command("setpriv", &[]) } else { command("sudo", &["setpriv"]) };
        setpriv.args(match self {
            Self::Root => &[][..],
            Self::RootWithoutPtrace => &["--bounding-set=-sys_ptrace"],
            Self::Nobody => &["--reuid=65534", "--regid=65534", "--clear-groups"],
        });
        setpriv.arg(program);
        setpriv
    }
}

/// A folder with programs that any user can run.
pub struct Stage {
    folder: tempfile::TempDir,
}

impl Stage {
    pub fn new() -> Self {
        Self { folder: public_folder() }
    }

    pub fn copy(&self, program: &str) -> String {
        let copy = self.folder.path().join(Path::new(program).file_name().unwrap());
        // If we wrote it ourselves, a child of another test could inherit it open, and so keep it from being run.
        if !copy.exists() {
            stdout(command("cp", &[program]).arg(&copy));
        }
        copy.display().to_string()
    }

    pub fn jitsan(&self, user: User) -> Command {
        user.command(&self.copy(JITSAN))
    }
}
